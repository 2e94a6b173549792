//! Judges a registration, and sends it on to its subject or into quarantine.
//!
//! A producer gets a quarantined id only after the state topic has it, and its records are held
//! until an approval has put the schema under its subject. No registration moves a baseline: only
//! a client that may write the topic does that.

use std::sync::Arc;

use axum::http::Method;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::RegistryServer;
use super::subject::{SubjectScope, quarantine_subject};
use crate::cdc;
use crate::format::state::registry::{Document, Quarantine, SubjectUsed};
use crate::gate::{Admission, Side, TopicBaselines};
use crate::policy::{Expected, Mode, Policy};
use crate::registry::api::{Registered, has_rules};
use crate::registry::{Answer, Call, RegistryError, split_context};
use crate::schema::{Schema, SchemaId};
use crate::text::printable;

/// Where a version or a subject's settings can have rules, such as for encrypting a field.
const RULE_SETS: [&str; 3] = ["ruleSet", "defaultRuleSet", "overrideRuleSet"];

/// What a policy makes of a schema before the registry has seen it.
enum PolicyAnswer {
    Accepts,
    Refuses(String),
    /// Only its records can tell.
    Undecided,
}

/// One registration under a policy.
struct Registration<'a> {
    server: &'a RegistryServer,
    call: &'a Call,
    subject: &'a str,
    scope: SubjectScope<'a>,
    policy: Arc<Policy>,
    document: Document,
}

/// `None` for a body that is no schema, or a subject that no stock strategy would give it.
fn offered<'a>(call: &Call, subject: &'a str) -> Option<(Document, SubjectScope<'a>)> {
    let document = serde_json::from_slice(&call.body).ok()?;
    let scope = SubjectScope::of(subject, &document)?;
    Some((document, scope))
}

impl RegistryServer {
    pub(super) async fn register(
        &self,
        call: &Call,
        subject: &str,
    ) -> Result<Answer, RegistryError> {
        // Otherwise nothing would hold the records of a quarantined schema.
        let acts = |it: &Registration| {
            it.policy.mode != Mode::Observe && it.policy.format != Expected::Bytes
        };
        let answer = match self.registration(call, subject).filter(acts) {
            Some(registration) => registration.decide().await?,
            None => self.pass_on(call, subject).await?,
        };
        if answer.status.is_success() {
            self.registry.note_use().await?;
        }
        Ok(answer)
    }

    /// Registers with no quarantine. The built-in registry's default level still gives way to the
    /// topic's policy, or to its having none.
    pub(super) async fn pass_on(
        &self,
        call: &Call,
        subject: &str,
    ) -> Result<Answer, RegistryError> {
        let answer = self.registry.call(call).await?;
        if !answer.is_incompatible() || !self.registry.has_default_level(subject) {
            return Ok(answer);
        }
        let is_accepted = match self.registration(call, subject) {
            Some(registration) => registration.is_accepted().await?,
            None => offered(call, subject).is_some(),
        };
        match is_accepted {
            true => self.registry.force(subject, call).await,
            false => Ok(answer),
        }
    }

    /// Gives `answer` back once every sidecar can tell which context its id is from.
    pub(super) async fn note_id(
        &self,
        call: &Call,
        subject: &str,
        answer: Answer,
    ) -> Result<Answer, RegistryError> {
        if !self.registry.is_built_in()
            && let Ok(Registered { id }) = answer.read(call)
            && let Some((_, SubjectScope { topic, .. })) = offered(call, subject)
        {
            let (subject, topic) = (subject.to_owned(), topic.map(str::to_owned));
            let used = SubjectUsed { subject, id, topic };
            self.registry.note_subject(&used).await?;
        }
        Ok(answer)
    }

    fn registration<'a>(&'a self, call: &'a Call, subject: &'a str) -> Option<Registration<'a>> {
        let (document, scope) = offered(call, subject)?;
        let name = scope.topic.unwrap_or(split_context(subject).1);
        Some(Registration {
            policy: self.policies.read().governing(name)?,
            server: self,
            call,
            subject,
            scope,
            document,
        })
    }
}

impl Registration<'_> {
    async fn decide(&self) -> Result<Answer, RegistryError> {
        let registry = &self.server.registry;
        let Some(schema) = self.compile(&self.document).await? else {
            return registry.call(self.call).await;
        };
        let policy_answer = self.policy_answer(&schema).await?;
        if let PolicyAnswer::Refuses(reason) = &policy_answer
            && !self.is_registered().await?
        {
            return match self.quarantine(reason).await? {
                Some(answer) => Ok(answer),
                None => registry.call(self.call).await,
            };
        }
        let answer = registry.call(self.call).await?;
        if !answer.is_incompatible() {
            return Ok(answer);
        }
        let mut reason = answer.message();
        match policy_answer {
            PolicyAnswer::Refuses(_) => {}
            // What is undecided here is judged by the policy of each topic that gets its records.
            _ if registry.has_default_level(self.subject) => {
                return registry.force(self.subject, self.call).await;
            }
            PolicyAnswer::Undecided => {}
            PolicyAnswer::Accepts if self.policy.override_registry || self.is_approved(&schema) => {
                let why = match registry.force(self.subject, self.call).await {
                    Ok(forced) if forced.is_incompatible() => forced.message(),
                    Err(error) if error.is_refusal() => error.to_string(),
                    forced => return forced,
                };
                self.warn(&why, "cannot override the registry");
                let advice = format!("override-registry failed: {}", printable(&why, 250));
                reason = advised(&reason, &advice);
            }
            PolicyAnswer::Accepts => {
                let advice = format!(
                    "Policy `{}` accepts it, and with override-registry = true would let such \
                     changes flow",
                    printable(&self.policy.name, 150)
                );
                reason = advised(&reason, &advice);
            }
        }
        Ok(self.quarantine(&reason).await?.unwrap_or(answer))
    }

    async fn is_accepted(&self) -> Result<bool, RegistryError> {
        if self.policy.format == Expected::Bytes {
            return Ok(true);
        }
        Ok(match self.compile(&self.document).await? {
            Some(schema) => matches!(self.policy_answer(&schema).await?, PolicyAnswer::Accepts),
            None => false,
        })
    }

    fn warn(&self, reason: &str, what: &str) {
        let subject = printable(self.subject, 300);
        tracing::warn!(subject, reason, "{what}");
    }

    /// A call with the caller's own credentials.
    fn call(&self, method: Method, path: &[&str]) -> Call {
        Call::new(method, path).on_behalf_of(self.call.caller.as_ref())
    }

    /// The caller's own request, to another path.
    fn redirected(&self, path: &[&str]) -> Call {
        Call {
            query: self.call.query.clone(),
            body: self.call.body.clone(),
            ..self.call(Method::POST, path)
        }
    }

    /// `None` if a reference is missing or forbidden, which is for the registry to say.
    async fn compile(&self, document: &Document) -> Result<Option<Schema>, RegistryError> {
        let (registry, caller) = (&self.server.registry, self.call.caller.as_ref());
        match registry.compile(self.subject, document, caller).await {
            Err(error) if error.is_refusal() => Ok(None),
            compiled => compiled,
        }
    }

    async fn latest(&self) -> Result<Option<Document>, RegistryError> {
        let path = ["subjects", self.subject, "versions", "latest"];
        self.server
            .registry
            .find(&self.call(Method::GET, &path))
            .await
    }

    async fn is_registered(&self) -> Result<bool, RegistryError> {
        let look_up = self.redirected(&["subjects", self.subject]);
        let found: Option<IgnoredAny> = self.server.registry.find(&look_up).await?;
        Ok(found.is_some())
    }

    /// For a schema that the gate accepts: whether that is by an operator's word.
    fn is_approved(&self, schema: &Schema) -> bool {
        let (RegistryServer { gate, state, .. }, policy) = (self.server, &self.policy);
        self.scope
            .topic
            .zip(self.scope.side)
            .is_some_and(|(topic, side)| {
                let baselines = state.baselines_of(topic);
                baselines.is_ok_and(|it| {
                    gate.refused_by_registry(topic, policy, &it, side, schema, "")
                        .is_none()
                })
            })
    }

    async fn policy_answer(&self, schema: &Schema) -> Result<PolicyAnswer, RegistryError> {
        let (RegistryServer { gate, state, .. }, policy) = (self.server, &self.policy);
        let refusal = format!("headgate quarantined it under policy `{}`", policy.name);
        if schema.model().is_err() {
            return Ok(PolicyAnswer::Undecided);
        }
        if let Some((topic, side)) = self.scope.topic.zip(self.scope.side) {
            let judge = |baselines: &TopicBaselines| {
                gate.judge_schema(topic, policy, baselines, side, schema)
            };
            let admission = judge(&state.baselines_of(topic)?);
            match admission {
                // An adapted schema stays out of the subject too, where consumers would find it.
                Admission::Refused { .. } | Admission::Adapted => {
                    return Ok(PolicyAnswer::Refuses(refusal));
                }
                // It would be the topic's first baseline, so the gate had nothing to compare.
                Admission::Accepted { baseline: Some(_) }
                    if !policy.several_types && admission == judge(&TopicBaselines::default()) => {}
                Admission::Accepted { .. } => return Ok(PolicyAnswer::Accepts),
            }
        }

        let Some(latest) = self.latest().await? else {
            return Ok(PolicyAnswer::Undecided);
        };
        let Some(latest) = self.compile(&latest).await?.filter(|it| it.model().is_ok()) else {
            return Ok(PolicyAnswer::Undecided);
        };
        let side = self.scope.side.unwrap_or(Side::Value);
        let changes = cdc::changes(&latest, schema);
        Ok(
            match changes.iter().find(|it| policy.refuses(side, it).is_some()) {
                None => PolicyAnswer::Accepts,
                // Its topics may have other policies than its subject.
                Some(_) if self.scope.topic.is_none() => PolicyAnswer::Undecided,
                Some(change) => PolicyAnswer::Refuses(format!(
                    "{refusal}: since the subject's latest version, {change}"
                )),
            },
        )
    }

    /// `None` if the schema cannot be quarantined, and the registry's own answer has to stand.
    async fn quarantine(&self, reason: &str) -> Result<Option<Answer>, RegistryError> {
        let RegistryServer {
            registry, state, ..
        } = self.server;
        let declined = |why: &str| {
            self.warn(why, "a refused schema is not quarantined");
            Ok(None)
        };
        let name = quarantine_subject(self.subject, &self.document);
        let has_room = {
            let quarantines = state.quarantines();
            quarantines.holds(&name) || quarantines.has_room_for(self.subject)
        };
        if !has_room {
            return declined("too many schemas are in quarantine");
        }
        let latest = self.latest().await?.unwrap_or_default();
        if let Some(why) = self.obstacle(&latest).await? {
            return declined(why);
        }
        let registration = self.redirected(&["subjects", &name, "versions"]);
        let registration = registration.sending(&self.inheriting(&latest));
        let answer = registry.call(&registration).await?;
        let Registered { id } = match answer.read(&registration) {
            Err(error) if error.is_refusal() => return declined(&error.to_string()),
            read => read?,
        };
        // Records are judged by the text that the registry serves, which may not be the caller's.
        let served = registry.schema(SchemaId::Id(id), &name, None).await?;
        let schema = served.ok_or(RegistryError::Lagging(id))?;
        // Records under a schema that cannot be read are refused, and no approval would help them.
        if schema.model().is_ok() {
            let quarantine = Quarantine {
                subject: self.subject.to_owned(),
                quarantine_subject: name,
                id,
                topic: self.scope.topic.map(str::to_owned),
                side: self.scope.side,
                reason: printable(reason, 600),
            };
            self.record(&quarantine, &schema).await?;
        }
        self.warn(&printable(reason, 600), "quarantined a schema");
        // The client would take these for its own subject's.
        let mut body: Map<String, Value> = answer.read(&registration)?;
        body.retain(|key, _| key != "subject" && key != "version");
        Ok(Some(Answer::ok(&body)))
    }

    /// Why a quarantine subject cannot stand in for this one.
    async fn obstacle(&self, latest: &Document) -> Result<Option<&'static str>, RegistryError> {
        let setting = async |kind| {
            let call = self.call(Method::GET, &[kind, self.subject]);
            let found = self.server.registry.find::<Value>(&call).await;
            found.map(Option::unwrap_or_default)
        };
        let (config, mode) = tokio::try_join!(setting("config"), setting("mode"))?;
        let has_rules = |holder: &Value| RULE_SETS.iter().any(|key| has_rules(&holder[key]));
        Ok(if has_rules(&config) || has_rules(&json!(latest)) {
            Some("its subject has rules, which a serializer would skip for another subject")
        } else if mode["mode"]
            .as_str()
            .is_some_and(|mode| mode != "READWRITE")
        {
            Some("its subject is not in READWRITE mode")
        } else {
            None
        })
    }

    /// The schema with the metadata that its subject would hand down, which is part of its id.
    fn inheriting(&self, latest: &Document) -> Document {
        let mut inherited = latest.metadata.clone();
        let properties = inherited.as_mut().and_then(|it| it.get_mut("properties"));
        if let Some(Value::Object(properties)) = properties {
            properties.remove("confluent:version");
        }
        Document {
            metadata: self.document.metadata.clone().or(inherited),
            ..self.document.clone()
        }
    }

    /// With no topic or side known, the pending change is opened by the first record instead.
    async fn record(&self, quarantine: &Quarantine, schema: &Schema) -> Result<(), RegistryError> {
        let RegistryServer { gate, state, .. } = self.server;
        if !state.quarantines().holds(&quarantine.quarantine_subject) {
            state
                .append_with_timeout(&quarantine.open(schema.definition()))
                .await?;
        }
        let Some((topic, side)) = self.scope.topic.zip(self.scope.side) else {
            return Ok(());
        };
        let (baselines, reason) = (state.baselines_of(topic)?, &quarantine.reason);
        if let Some(record) =
            gate.refused_by_registry(topic, &self.policy, &baselines, side, schema, reason)
        {
            state.append_with_timeout(&record).await?;
        }
        Ok(())
    }
}

/// The registry's words, cut so that the advice fits in a reason of 600 bytes.
fn advised(said: &str, advice: &str) -> String {
    let said = printable(said, 580_usize.saturating_sub(advice.len()));
    format!("{}. {advice}", said.trim_end_matches('.'))
}
