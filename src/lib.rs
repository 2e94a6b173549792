//! headgate: a Kafka sidecar that keeps one bad change event from stalling a CDC pipeline.
//!
//! The product is the `headgate` binary, and this library offers nothing but its entry point.
//! Imports point down this list, and a record walks it once: proxy, conversation, gate, and back.
//!
//! | Module | Job |
//! |---|---|
//! | `cli` | Arguments, wiring, signals and exit codes; the only place that prints |
//! | `admin` | The HTTP API, the console, probes and metrics |
//! | `doctor` | Findings about Kafka, connectors and PostgreSQL |
//! | `proxy`, `front` | Sockets for Kafka clients; HTTP for registry clients |
//! | `changes` | Pending changes, as an operator sees and decides them |
//! | `replay` | Dead letters, from reading them to putting them back in their topics |
//! | `state`, `registry`, `broker`, `store` | The state topic; the outside or built-in registry; connections to brokers; object storage |
//! | `metrics`, `budget`, `tls` | What is counted; the memory that may be used; certificates and encrypted streams |
//! | `postgres` | The source database's slots and publications |
//!
//! Those wait. These use no tokio, socket, file or clock:
//!
//! | Module | Job |
//! |---|---|
//! | `conversation` | Versions, addresses, produce plans, sequence lanes and the search for chunks |
//! | `dead_letter`, `chunk`, `claim` | The three stored formats |
//! | `content`, `reserved` | What chunks and claim checks share; the `headgate.` header namespace |
//! | `activity` | A topic's recent counts and lag |
//! | `gate` | From a record, its baseline and its policy to a verdict |
//! | `policy`, `cdc` | Rules; Debezium's envelope |
//! | `schema` | One model of a schema, one diff over it, and a validator for each format |
//! | `wire` | Frames and record batches |

mod activity;
mod admin;
mod broker;
mod budget;
mod cdc;
mod changes;
mod chunk;
mod claim;
mod cli;
mod content;
mod conversation;
mod dead_letter;
mod doctor;
mod front;
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod fuzzing;
mod gate;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod measuring;
mod metrics;
mod policy;
mod postgres;
mod proxy;
mod registry;
mod replay;
mod reserved;
mod schema;
mod state;
mod store;
mod tls;
mod wire;

pub use cli::main;
