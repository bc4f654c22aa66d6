-- The comments that a rate is taken over: neither empty nor waiting for their article.
SELECT *, CASE WHEN verdict = 'off_topic' THEN 1 ELSE 0 END AS one_if_off_topic
FROM comment_relevance
WHERE verdict IN ('relevant', 'off_topic')
