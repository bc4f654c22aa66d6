SELECT t.article_id, a.title, t.judged, t.off_topic, t.off_topic / t.judged AS off_topic_rate
FROM (
    SELECT article_id, count(*) AS judged, CAST(sum(one_if_off_topic) AS BIGINT) AS off_topic FROM judged_comments GROUP BY article_id
) t LEFT JOIN article_features a ON a.article_id = t.article_id
