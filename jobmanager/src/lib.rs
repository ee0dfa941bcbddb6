//! Millrace's scheduler and cluster API.
