-- One row. More than one model means that a rescoring has not finished.
SELECT count(*) AS comments,
       count(CASE WHEN verdict = 'no_article' THEN 1 END) AS waiting,
       min(CASE WHEN verdict = 'no_article' THEN created_at END) AS oldest_waiting_at,
       max(created_at) AS newest_comment_at,
       max(scored_at) AS last_scored_at,
       count(DISTINCT model_id) AS models,
       (SELECT max(finished_at) FROM scoring_runs WHERE command = 'score' AND status IN ('succeeded', 'alarm')) AS last_success_at
FROM comment_relevance
