//! How sidecars differ in what decides verdicts, and how replay writes.

use std::collections::{BTreeMap, BTreeSet};

use super::sidecars::KnownSidecar;
use crate::format::state::sidecar::{Files, SidecarRecord};
use crate::text::printable;

const NAMES_SHOWN: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    Policies,
    Schemas,
    Registry,
    DeadLetterTopic,
    Store,
    MaxMessageBytes,
    ChunkBytes,
}

impl Setting {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Policies => "--policies",
            Self::Schemas => "--schemas",
            Self::Registry => "--registry",
            Self::DeadLetterTopic => "--dead-letter-topic",
            Self::Store => "--store",
            Self::MaxMessageBytes => "--max-message-bytes",
            Self::ChunkBytes => "--chunk-bytes",
        }
    }
}

#[derive(Debug)]
pub struct Difference {
    pub setting: Setting,
    /// The flag, or the file.
    pub subject: String,
    /// Each value, with the names of the sidecars that have it.
    pub values: BTreeMap<String, Vec<String>>,
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:", self.subject)?;
        for (index, (value, names)) in self.values.iter().enumerate() {
            let (shown, more) = names.split_at(names.len().min(NAMES_SHOWN));
            let separator = if index == 0 { "" } else { ";" };
            write!(f, "{separator} {value} on {}", shown.join(", "))?;
            if !more.is_empty() {
                write!(f, " and {} more", more.len())?;
            }
        }
        Ok(())
    }
}

impl KnownSidecar {
    /// Its host, and the port that clients bootstrap from.
    pub fn name(&self) -> String {
        let Some(record) = &self.record else {
            return self.id.to_string();
        };
        let port = record.listen.rsplit(':').next().unwrap_or_default();
        printable(&format!("{}:{port}", record.host), 300)
    }
}

/// Empty if they agree. Their versions may differ, as they do during an upgrade.
pub fn differences(sidecars: &[&KnownSidecar]) -> Vec<Difference> {
    let compare = |setting, subject: &str, value: &dyn Fn(&SidecarRecord) -> Option<String>| {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for sidecar in sidecars {
            if let Some(value) = sidecar.record.as_deref().and_then(value) {
                let names = values.entry(printable(&value, 300)).or_default();
                names.push(sidecar.name());
            }
        }
        (values.len() > 1).then(|| Difference {
            setting,
            subject: printable(subject, 300),
            values,
        })
    };
    let files = |setting, kind, of: fn(&SidecarRecord) -> &Files, missing: Option<&str>| {
        let records = sidecars.iter().filter_map(|it| it.record.as_deref());
        let names = BTreeSet::from_iter(records.flat_map(|it| of(it).keys()));
        Vec::from_iter(names.into_iter().filter_map(|name| {
            compare(setting, &format!("{kind} file {name}"), &|record| {
                let digest = of(record)
                    .get(name)
                    .map(|it| format!("digest {}", it.digest));
                digest.or(missing.map(str::to_owned))
            })
        }))
    };
    let flag = |setting: Setting, value: fn(&SidecarRecord) -> Option<String>| {
        compare(setting, setting.flag(), &|record| {
            value(record).or(Some("not set".to_owned()))
        })
    };

    let mut found = files(Setting::Policies, "policy", |it| &it.policies, Some("none"));
    // A record lists only the schemas that its policies need, so other policies explain a gap.
    let missing = found.is_empty().then_some("none");
    found.extend(files(Setting::Schemas, "schema", |it| &it.schemas, missing));
    let flags = [
        flag(Setting::Registry, |it| {
            it.registry.as_ref().map(|it| it.url.clone())
        }),
        flag(Setting::DeadLetterTopic, |it| {
            Some(it.dead_letter_topic.clone())
        }),
        flag(Setting::Store, |it| it.has_store.then(|| "set".to_owned())),
        flag(Setting::MaxMessageBytes, |it| {
            it.max_message_bytes.map(|bytes| bytes.to_string())
        }),
        flag(Setting::ChunkBytes, |it| Some(it.chunk_bytes.to_string())),
    ];
    found.extend(flags.into_iter().flatten());
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::state::sidecar::{File, OutsideRegistry};
    use crate::state::sidecars::tests::having_written;

    fn said(change: impl Fn(&mut SidecarRecord)) -> Vec<String> {
        let file = |digest: &str| File {
            digest: digest.into(),
            text: None,
        };
        let on = |host: &str| SidecarRecord {
            host: host.into(),
            listen: "[::1]:9192".into(),
            dead_letter_topic: "d".into(),
            policies: [("shop.toml".into(), file("1"))].into(),
            schemas: [("row.json".into(), file("2"))].into(),
            ..SidecarRecord::default()
        };
        let mut records = [on("a"), on("b")];
        change(&mut records[1]);
        let (sidecars, _) = having_written(&records);
        let found = differences(&sidecars.running());
        found.iter().map(Difference::to_string).collect()
    }

    #[test]
    fn another_version_or_login_is_no_difference() {
        assert_eq!(said(|it| it.release = "9.0.0".into()), [""; 0]);
        let with_login = |needs_login| SidecarRecord {
            registry: Some(OutsideRegistry {
                url: "http://r/".into(),
                needs_login,
            }),
            ..SidecarRecord::default()
        };
        let (sidecars, _) = having_written(&[with_login(true), with_login(false)]);
        assert!(differences(&sidecars.running()).is_empty());
    }

    #[test]
    fn each_difference_names_its_file_or_flag_and_who_has_what() {
        assert_eq!(
            said(|it| (it.policies, it.schemas) = Default::default()),
            ["policy file shop.toml: digest 1 on a:9192; none on b:9192"]
        );
        assert_eq!(
            said(|it| it.schemas.clear()),
            ["schema file row.json: digest 2 on a:9192; none on b:9192"]
        );
        let all = said(|it| {
            it.registry = Some(OutsideRegistry {
                url: "http://r/".into(),
                needs_login: false,
            });
            (it.dead_letter_topic, it.has_store) = ("e\x1b".into(), true);
            (it.max_message_bytes, it.chunk_bytes) = (Some(5000), 4096);
        });
        assert_eq!(all.len(), 5);
        assert_eq!(all[0], "--registry: http://r/ on b:9192; not set on a:9192");
        assert!(!all.concat().contains('\x1b'));
    }
}
