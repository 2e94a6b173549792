//! Records by which sidecars send each message once.
