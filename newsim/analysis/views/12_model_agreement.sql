SELECT other_model_id, count(*) AS compared,
       count(CASE WHEN verdict = other_verdict THEN 1 END) / count(*) AS agreement,
       count(CASE WHEN verdict <> 'off_topic' AND other_verdict = 'off_topic' THEN 1 END) AS newly_off_topic,
       count(CASE WHEN verdict = 'off_topic' AND other_verdict <> 'off_topic' THEN 1 END) AS no_longer_off_topic
FROM model_comparison
GROUP BY other_model_id
