-- The off-topic comments, worst first. A parent must belong to the same article.
SELECT c.comment_id, c.text, c.score, c.safe_to_hide, c.override, c.article_id, a.title,
       c.parent_id, p.text AS parent_text, coalesce(c.channel, a.channel) AS channel, c.created_at, c.created_on
FROM comment_relevance c
LEFT JOIN article_features a ON a.article_id = c.article_id
LEFT JOIN comment_relevance p ON p.comment_id = c.parent_id AND p.article_id = c.article_id
WHERE c.verdict = 'off_topic'
ORDER BY c.score NULLS LAST, c.comment_id
