-- What each threshold would flag. Overrides and empty comments keep their verdict at any threshold.
WITH bands AS (
    SELECT floor(round(score * 1000000) / 50000) AS band, count(*) AS comments,
           count(CASE WHEN verdict = 'off_topic' THEN 1 END) AS off_topic_now
    FROM comment_relevance
    WHERE verdict IN ('relevant', 'off_topic') AND override IS NULL
    GROUP BY floor(round(score * 1000000) / 50000)
)
SELECT CAST(step AS DOUBLE) / 20 AS threshold,
       CAST(sum(CASE WHEN band < step THEN comments ELSE 0 END) AS BIGINT) AS off_topic,
       CAST(sum(CASE WHEN band < step THEN comments ELSE 0 END - off_topic_now) AS BIGINT) AS change_from_now
FROM bands CROSS JOIN (
    VALUES (1), (2), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12), (13), (14), (15), (16), (17), (18), (19)
) AS steps (step)
GROUP BY step
ORDER BY threshold
