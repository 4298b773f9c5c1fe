//! Providers move frames between endpoints.
