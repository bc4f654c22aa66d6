-- The live verdict beside that of each candidate or earlier model, where both judged the same text.
SELECT m.model_id AS other_model_id, c.comment_id, c.article_id, c.text,
       c.verdict, m.verdict AS other_verdict, c.score, m.score AS other_score
FROM comment_relevance c JOIN model_scores m ON m.comment_id = c.comment_id AND m.pair_hash = c.pair_hash
WHERE m.model_id <> c.model_id AND c.override IS NULL
