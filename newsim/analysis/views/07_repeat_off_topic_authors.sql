SELECT author_id, count(*) AS judged, CAST(sum(one_if_off_topic) AS BIGINT) AS off_topic,
       avg(one_if_off_topic) AS off_topic_rate
FROM judged_comments
WHERE author_id IS NOT NULL
GROUP BY author_id
HAVING sum(one_if_off_topic) >= 3
ORDER BY off_topic DESC, author_id
