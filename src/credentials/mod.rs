//! What headgate proves its identity with.

/// How an HTTP service is trusted.
pub type HttpLogin = Option<crate::tls::Certificates>;
