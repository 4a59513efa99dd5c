"""The fitted model: it predicts, scores, samples, summarises and saves, without scikit-learn."""
