-- Each article's ten most relevant comments.
SELECT article_id, place, comment_id, text, score
FROM (
    SELECT article_id, comment_id, text, score,
           row_number() OVER (PARTITION BY article_id ORDER BY score DESC, comment_id) AS place
    FROM comment_relevance
    WHERE verdict = 'relevant'
) ranked
WHERE place <= 10
ORDER BY article_id, place
