-- For another minimum, query off_topic_by_article.
SELECT * FROM off_topic_by_article
WHERE judged >= 20 AND off_topic > 0
ORDER BY off_topic_rate DESC, judged DESC, article_id
