-- A comment's own channel, or else its article's.
SELECT coalesce(c.channel, a.channel) AS channel, count(*) AS judged, CAST(sum(one_if_off_topic) AS BIGINT) AS off_topic,
       avg(one_if_off_topic) AS off_topic_rate
FROM judged_comments c LEFT JOIN article_features a ON a.article_id = c.article_id
GROUP BY coalesce(c.channel, a.channel)
ORDER BY off_topic_rate DESC
