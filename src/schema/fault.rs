//! Why a payload was refused. A fault names places and types, never values.

use crate::text::printable;

const MAX_PATH_STEPS: usize = 16;

/// The step into the items of an array or the values of a map.
pub const ITEMS: &str = "[]";

#[derive(Debug)]
pub struct Fault {
    /// The bytes or their schema cannot be read at all, as opposed to not fitting each other.
    pub is_malformed: bool,
    pub what: String,
    /// Innermost first, since they are gathered while a walk unwinds.
    steps: Vec<String>,
}

impl Fault {
    #[cold]
    pub fn mismatch(what: impl Into<String>) -> Box<Self> {
        Box::new(Self {
            is_malformed: false,
            what: what.into(),
            steps: Vec::new(),
        })
    }

    #[cold]
    pub fn malformed(what: impl Into<String>) -> Box<Self> {
        Box::new(Self {
            is_malformed: true,
            what: what.into(),
            steps: Vec::new(),
        })
    }

    /// Notes that the fault lies under `step`.
    #[cold]
    pub fn under(mut self: Box<Self>, step: &str) -> Box<Self> {
        if self.steps.len() == MAX_PATH_STEPS {
            self.steps.remove(0);
        }
        self.steps.push(printable(step, 128));
        self
    }

    pub fn path(&self) -> String {
        join_path(self.steps.iter().rev().map(String::as_str))
    }
}

/// Makes a fault of the `None` with which a JSON cursor reports broken grammar.
#[inline]
pub fn grammar<T>(read: Option<T>) -> Result<T, Box<Fault>> {
    read.ok_or_else(|| Fault::malformed("its JSON is broken"))
}

/// Writes steps as `after.tags[].name`.
pub fn join_path<'a>(steps: impl Iterator<Item = &'a str>) -> String {
    let mut path = String::new();
    for step in steps {
        if !path.is_empty() && step != ITEMS {
            path.push('.');
        }
        path.push_str(&printable(step, 128));
    }
    printable(&path, 256)
}

/// Whether a path is `outer`, or leads on from there.
pub fn is_under(path: &str, outer: &str) -> bool {
    (path.strip_prefix(outer)).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
