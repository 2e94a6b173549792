//! Which context of an outside registry a record's id is from.
//!
//! Each context counts its own ids. A registry finds the context by the subject that it is given,
//! but under the record-name strategies a record does not tell its subject. So the registry port
//! keeps each such subject in the state topic, and for other ids every context is asked.

use std::collections::HashSet;

use super::api::{QUARANTINE_MARKER, in_context, split_context, topic_of};
use super::known::CacheKey;
use super::references::Gathering;
use super::{Call, Client, Registry, RegistryError};
use crate::format::state::Kind;
use crate::format::state::registry::{Document, SubjectUsed};
use crate::gate::TopicBaselines;
use crate::schema::{Definition, Registered, Schema, SchemaId};

const MAX_CONTEXTS: usize = 100;

/// What decides between subjects that are named after a record type alone, and so tell no topic.
#[derive(Default)]
pub struct Clues<'a> {
    /// Those that gave out the id through the registry port, newest first.
    used: &'a [String],
    baselines: TopicBaselines,
}

/// What a subject that fits a topic is named after, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Topic,
    TopicRecord,
    Record,
}

/// A subject's name with no context, and a quarantine subject's as that of the real one.
pub(super) fn plain_name(subject: &str) -> &str {
    let name = split_context(subject).1;
    name.rsplit_once(QUARANTINE_MARKER).map_or(name, |it| it.0)
}

/// The name of an Avro record or a Protobuf message has no hyphen.
pub(super) fn fit(subject: &str, topic: &str) -> Option<Fit> {
    match plain_name(subject).rsplit_once('-') {
        Some((before, _)) if before != topic => None,
        Some((_, "key" | "value")) => Some(Fit::Topic),
        Some(_) => Some(Fit::TopicRecord),
        None if subject.ends_with(".proto") => None,
        None => Some(Fit::Record),
    }
}

impl Registry {
    /// Keeps a subject that gave out an id, unless a stock deserializer would name it anyway.
    pub(super) async fn note_subject(&self, used: &SubjectUsed) -> Result<(), RegistryError> {
        let is_wanted = {
            let subjects = self.state.subjects();
            let mut others = subjects.of(used.id).iter();
            let has_rival = others.any(|it| it.topic == used.topic);
            subjects.would_keep(used) && (has_rival || topic_of(&used.subject).is_none())
        };
        if is_wanted {
            self.state.append_with_timeout(&used.encode()).await?;
        }
        Ok(())
    }

    /// The schema that an id means on one side of a topic.
    pub(super) async fn schema_on_topic(
        &self,
        CacheKey { topic, side, id }: &CacheKey,
    ) -> Result<Option<Registered>, RegistryError> {
        let used = match id {
            SchemaId::Id(id) => self.state.subjects().of(*id).to_vec(),
            SchemaId::Guid(_) => Vec::new(),
        };
        let known = {
            let quarantines = self.state.quarantines();
            let of_topic = used.iter().rfind(|it| it.topic.as_ref() == Some(topic));
            let quarantined = quarantines.subject_of(topic, *side, *id);
            (quarantined.map(str::to_owned)).or_else(|| of_topic.map(|it| it.subject.clone()))
        };
        if let Some(subject) = known {
            return self.schema(*id, &subject, None).await;
        }
        let of_no_topic = used.into_iter().rev().filter(|it| it.topic.is_none());
        let used: Vec<_> = of_no_topic.map(|it| it.subject).collect();
        let clues = Clues {
            used: &used,
            baselines: self.state.baselines().of(topic),
        };
        self.schema(*id, &format!("{topic}-{side}"), Some(&clues))
            .await
    }
}

impl Client {
    /// The subject that fits `topic` best among those that have this id. `None` if that is in the
    /// default context, or none fits. `by_default` is what the registry serves without it.
    pub(super) async fn subject_in_a_context(
        &self,
        id: u32,
        topic: &str,
        by_default: Option<&Document>,
        clues: &Clues<'_>,
    ) -> Result<Option<String>, RegistryError> {
        let contexts = self.contexts(clues).await?;
        if contexts.len() == 1 {
            return Ok(None);
        }
        // These count even where headgate may not list an id's subjects.
        let used = clues.used.iter().map(|it| (Fit::Record, it.clone()));
        let mut fitting: Vec<_> = used.collect();
        // A mirrored topic has the ids of another topic's subject.
        let histories = clues.baselines.histories().iter();
        let on_topic: HashSet<_> = histories
            .filter_map(|it| record_name(Definition::clone(&it.definition)))
            .collect();
        let usual =
            by_default.and_then(|it| record_name(Gathering::new("", it).ok()?.definition()));
        let usual = usual.filter(|name| on_topic.contains(name));
        fitting.extend(usual.map(|name| (Fit::Record, name)));
        for context in &contexts {
            let call = Call::get(&["schemas", "ids", &id.to_string(), "subjects"]);
            let call = call.with("deleted", "true").in_context_of(context);
            let subjects: Vec<String> = self.find(&call).await?.unwrap_or_default();
            let subjects = subjects.iter().map(|it| in_context(context, it));
            fitting.extend(subjects.filter_map(|it| Some((fit(&it, topic)?, it))));
        }
        // Of equals, this takes the first.
        let best = (fitting.into_iter())
            .min_by_key(|(fit, subject)| (*fit, !on_topic.contains(plain_name(subject))));
        let best = best.map(|(_, subject)| subject);
        Ok(best.filter(|it| !split_context(it).0.is_empty()))
    }

    /// As prefixes of subjects. The default context is first.
    async fn contexts(&self, clues: &Clues<'_>) -> Result<Vec<String>, RegistryError> {
        let listed: Vec<String> = match self.find(&Call::get(&["contexts"])).await {
            // A registry with no such call may serve its web page there, or redirect to that.
            Err(RegistryError::Answered { status, .. }) if status.as_u16() < 400 => Vec::new(),
            listed => listed?.unwrap_or_default(),
        };
        let names = listed.iter().map(|it| it.trim_matches([':', '.']));
        let listed = names
            .filter(|it| !it.is_empty())
            .map(|it| format!(":.{it}:"));
        let used = clues.used.iter().map(|it| split_context(it).0.to_owned());
        let mut seen = HashSet::new();
        let all = [String::new()].into_iter().chain(used).chain(listed);
        let all = all.filter(|it| seen.insert(it.clone()));
        Ok(all.take(MAX_CONTEXTS).collect())
    }
}

fn record_name(definition: Definition) -> Option<String> {
    let schema = Schema::new(definition);
    let model = schema.model().ok()?;
    let name = model.node(model.root).traits().name.as_deref();
    name.map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_of_another_topic_never_fits() {
        for (subject, expected) in [
            (":.eu:my-orders-value", Some(Fit::Topic)),
            ("my-orders-key.quarantine.0a", Some(Fit::Topic)),
            (":.eu:my-orders-shop.Order", Some(Fit::TopicRecord)),
            (":.eu-west:shop.Order", Some(Fit::Record)),
            ("my-orders-eu-value", None),
            ("my-orders-eu-shop.Order", None),
            ("my-shop.Order", None),
            (":.eu:shop/money.proto", None),
        ] {
            assert_eq!(fit(subject, "my-orders"), expected, "{subject}");
        }
    }
}
