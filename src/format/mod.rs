//! Everything that headgate stores, each format read and written in one module.
//!
//! These formats are released. What was stored must stay readable, so a field or a header may be
//! added, and anything else needs a new version.
//!
//! | Module | Format |
//! |---|---|
//! | `dead_letter` | A refused record, with where it belongs and why it was refused |
//! | `chunk`, `claim_check` | A large record, in parts or in object storage; `content` is what they share |
//! | `replayed_copy` | The rank that a record carries once replay has written it |
//! | `repair` | The headers of the deletes that `verify --repair` writes |
//! | `state` | The records of the state topic |
//! | `identity`, `group_members` | Parts of those records: who acted, and which consumers use a sidecar |
//! | `export`, `kcat` | The files of `dead-letters export` and of `check events` |
//! | `baselines_file` | The file of `baselines export` |
//! | `reserved` | The `headgate.` namespace of headers |

pub mod baselines_file;
pub mod chunk;
pub mod claim_check;
pub mod content;
pub mod dead_letter;
pub mod export;
pub mod group_members;
pub mod identity;
pub mod kcat;
pub mod repair;
pub mod replayed_copy;
pub mod reserved;
pub mod state;
