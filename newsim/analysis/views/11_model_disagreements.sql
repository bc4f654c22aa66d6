SELECT * FROM model_comparison
WHERE verdict <> other_verdict
ORDER BY abs(score - other_score) DESC, comment_id
