//! Records that exist for the audit trail alone.
