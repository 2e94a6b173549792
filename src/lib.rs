//! headgate: a Kafka sidecar that keeps one bad change event from stalling a CDC pipeline.
//!
//! The product is the `headgate` binary, and this library offers nothing but its entry point.
//! Imports point down this list, which `tests/layout.rs` checks. A record walks it once: `proxy`
//! reads it, `services` has the `gate` judge it, and `protocol` decides what is written and when.
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | Arguments, signals and exit codes; the only place that prints |
//! | `admin` | The HTTP API, the console, probes and metrics |
//! | `sidecar` | Start, readiness, repair loops and shutdown |
//! | `ops` | What operators do: changes, dead letters, replay, verify, dry runs, the audit trail, tail, sweep and doctor |
//! | `proxy` | Sockets for Kafka clients; it carries out what `protocol` decides |
//! | `services` | What all of the above share, and the one loop that drives the gate |
//! | `registry`, `store` | The schema registry's client, the built-in one and the registry port; object storage |
//! | `state` | The state topic, folded |
//! | `kafka` | The login, admin calls, the reader of topics and the writers |
//! | `metrics` | What is counted |
//! | `database` | The source database and a sink's: sessions, catalogs, positions and slots |
//! | `credentials` | Passwords and bearer tokens, and their renewal |
//! | `aws` | AWS credentials, for S3 and for Amazon MSK |
//! | `socket`, `origin` | Reads and writes that give up on a stalled peer, and sockets for both at once; checks of an HTTP request's origin |
//! | `budget`, `tls`, `clock` | The memory that may be used; certificates and encrypted streams; the time |
//!
//! Those wait. These use no tokio, socket, file or clock:
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | Versions, addresses, sequence numbers, plans, fitting a large record, and the produce order |
//! | `gate` | From a record, its baselines and its policy to a verdict |
//! | `format` | Everything that is stored: dead letters, chunks, claim checks, state records and exports |
//! | `policy` | Rules, and the files that set them |
//! | `cdc` | Each source's dialect and positions; Debezium's settings and column types |
//! | `schema` | One model of a schema, one diff over it, and a validator for each format |
//! | `wire` | Frames and record batches |
//! | `text` | Outside text made safe to show |

mod admin;
mod aws;
mod budget;
mod cdc;
mod cli;
mod clock;
mod credentials;
mod database;
mod format;
mod gate;
#[cfg(test)]
mod histories;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod internals;
mod kafka;
mod metrics;
mod ops;
mod origin;
mod policy;
mod protocol;
mod proxy;
mod registry;
mod schema;
mod services;
mod sidecar;
mod socket;
mod state;
mod store;
mod text;
mod tls;
mod wire;

pub use cli::main;
