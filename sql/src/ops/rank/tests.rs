//! Ranking, deduplication and sorting against naive models.
