-- Days are those of the site's time zone.
SELECT created_on AS day, count(*) AS judged, CAST(sum(one_if_off_topic) AS BIGINT) AS off_topic,
       avg(one_if_off_topic) AS off_topic_rate
FROM judged_comments
GROUP BY created_on
ORDER BY day NULLS LAST
