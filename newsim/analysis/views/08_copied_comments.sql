-- The same text under three or more articles.
SELECT text, count(DISTINCT article_id) AS articles, count(*) AS comments, CAST(sum(one_if_off_topic) AS BIGINT) AS off_topic
FROM judged_comments
GROUP BY text
HAVING count(DISTINCT article_id) >= 3
ORDER BY articles DESC, text
