//! What operators do with baselines.
//!
//! | Module | Job |
//! |---|---|
//! | `list` | Saying which there are |
//! | `seed`, `samples` | Taking the first from a topic's records or the registry; reading those records |
//! | `trial` | Asking the gate which baselines a record would make |
//! | `forget` | Dropping them |
//! | `file` | Into a file and out of it |

mod error;
mod file;
mod forget;
mod list;
mod samples;
mod seed;
mod trial;

pub use self::file::{baselines_in, export, export_live, policies_in};
pub use self::forget::{Forgetting, Forgotten};
pub use self::list::{Listed, list};
pub use self::seed::{Seed, SeedSource, Seeded};
