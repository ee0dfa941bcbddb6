//! Joins against naive models.
