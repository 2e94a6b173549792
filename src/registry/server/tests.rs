//! The registry port against a scripted registry, for the ways of Confluent's that the built-in one
//! lacks.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::ops::changes::Changes;
use crate::registry::tests::{Kafka, Stub, avro};
use crate::state::LivePolicies;

/// Answers by request line, where `Q` stands for the quarantine subject. All else is a 404.
type Script = Arc<Mutex<HashMap<&'static str, Answer>>>;

struct Scene {
    policies: LivePolicies,
    server: RegistryServer,
    script: Script,
    stub: Stub,
    _kafka: Kafka,
}

fn retyped() -> Value {
    avro(&[("a", "string")])
}

fn line(call: &Call) -> String {
    let short = |it| {
        if str::contains(it, ".quarantine.") {
            "Q"
        } else {
            it
        }
    };
    let path: Vec<_> = call.segments().into_iter().map(short).collect();
    format!("{} /{}", call.method, path.join("/"))
}

impl Scene {
    /// The subject `t-value` has one version, and its level refuses every other.
    async fn new() -> Self {
        let script: Script = Arc::default();
        let (answers, kafka) = (script.clone(), Kafka::start());
        let stub = Stub::start(move |call| {
            let mut answers = answers.lock();
            let line = line(call);
            let body: Value = serde_json::from_slice(&call.body).unwrap_or_default();
            if line == "PUT /config/t-value" && body["compatibility"] == "NONE" {
                let lifted = json!({"compatibilityLevel": "NONE", "normalize": true});
                answers.insert("GET /config/t-value", Answer::ok(&lifted));
                answers.insert(
                    "POST /subjects/t-value/versions",
                    Answer::ok(&json!({"id": 8})),
                );
            }
            let answer = answers.get(line.as_str()).cloned();
            answer.unwrap_or_else(|| Failure::new(40401, "Not found").into())
        })
        .await;
        let mut url = stub.url.clone();
        url.set_username("headgate").unwrap();
        let state = kafka.state().await;
        let registry = Arc::new(Registry::new(Some(url.into()), state.clone()).unwrap());
        let policies = Arc::new(RwLock::new(Policies::parse(&[], &[]).unwrap()));
        let scene = Self {
            policies: LivePolicies::new(Policies::parse(&[], &[]).unwrap(), false),
            server: RegistryServer::new(registry, state, policies, Vec::new()),
            script,
            stub,
            _kafka: kafka,
        };
        scene.answers(
            "GET /subjects/t-value/versions/latest",
            avro(&[("a", "int")]),
        );
        scene.fails("POST /subjects/t-value/versions", 40901);
        scene.answers(
            "POST /subjects/Q/versions",
            json!({"id": 7, "subject": "Q", "version": 1}),
        );
        scene.answers("GET /subjects/Q/versions/1", retyped());
        scene.answers("GET /schemas/ids/7", retyped());
        scene
    }

    fn answers(&self, line: &'static str, body: Value) {
        self.script.lock().insert(line, Answer::ok(&body));
    }

    fn fails(&self, line: &'static str, code: u32) {
        self.script
            .lock()
            .insert(line, Failure::new(code, "No").into());
    }

    async fn send(&self, line: &str, body: &Value) -> Result<Value, RegistryError> {
        let caller = [(
            "authorization".parse().unwrap(),
            "Bearer caller".parse().unwrap(),
        )];
        let call = Call::parse(line).sending(body);
        let call = call.on_behalf_of(Some(&caller.into_iter().collect()));
        Ok(serde_json::from_slice(&self.server.answer(&call).await?.body).unwrap())
    }

    async fn register(&self) -> Value {
        self.send("POST /subjects/t-value/versions", &retyped())
            .await
            .unwrap()
    }

    fn changes(&self) -> Changes<'_> {
        let RegistryServer {
            state,
            registry,
            gate,
            ..
        } = &self.server;
        Changes {
            state,
            registry,
            gate,
            policies: &self.policies,
        }
    }

    fn bodies(&self, wanted: &str) -> Vec<Value> {
        let calls = self
            .stub
            .calls()
            .into_iter()
            .filter(|call| line(call) == wanted);
        calls
            .map(|call| serde_json::from_slice(&call.body).unwrap())
            .collect()
    }
}

#[tokio::test]
async fn a_caller_is_never_lent_headgates_credentials() {
    let scene = Scene::new().await;
    assert_eq!(scene.register().await, json!({"id": 7}));
    let anonymous = Call::parse("GET /subjects").on_behalf_of(Some(&Default::default()));
    scene.server.answer(&anonymous).await.unwrap();
    for call in scene.stub.calls() {
        let expected = match line(&call).as_str() {
            "GET /schemas/ids/7" => Some("Basic aGVhZGdhdGU6"),
            "GET /subjects" => None,
            _ => Some("Bearer caller"),
        };
        let sent = call.caller.as_ref().unwrap().get("authorization");
        assert_eq!(
            sent.map(|it| it.to_str().unwrap()),
            expected,
            "{}",
            line(&call)
        );
    }
}

#[tokio::test]
async fn where_quarantine_would_hide_something_the_registrys_answer_stands() {
    let rules = json!({"domainRules": [{"type": "ENCRYPT"}]});
    let with_rules = json!({"schema": "\"int\"", "ruleSet": rules});
    for (line, answer) in [
        (
            "GET /subjects/t-value/versions/latest",
            Answer::ok(&with_rules),
        ),
        (
            "GET /config/t-value",
            Answer::ok(&json!({"overrideRuleSet": rules})),
        ),
        (
            "GET /mode/t-value",
            Answer::ok(&json!({"mode": "READONLY"})),
        ),
        (
            "POST /subjects/Q/versions",
            Failure::new(40301, "Forbidden").into(),
        ),
    ] {
        let scene = Scene::new().await;
        scene.script.lock().insert(line, answer);
        assert_eq!(scene.register().await["error_code"], 40901, "{line}");
        assert!(scene.changes().list(None).is_empty(), "{line}");
    }
}

#[tokio::test]
async fn an_outage_halfway_lets_no_refused_schema_reach_its_subject() {
    for line in [
        "GET /subjects/t-value/versions/latest",
        "POST /subjects/t-value",
        "GET /config/t-value",
        "POST /subjects/Q/versions",
        "GET /schemas/ids/7",
    ] {
        let scene = Scene::new().await;
        scene.fails(line, 50001);
        let answer = scene
            .send("POST /subjects/t-value/versions", &retyped())
            .await;
        assert!(answer.is_err(), "{line}");
        assert!(
            scene.bodies("POST /subjects/t-value/versions").is_empty(),
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_refused_protobuf_import_is_not_quarantined() {
    let scene = Scene::new().await;
    scene.fails("POST /subjects/dep.proto/versions", 409);
    let import = json!({"schemaType": "PROTOBUF", "schema": "message Dep {}"});
    let answer = scene
        .send("POST /subjects/dep.proto/versions", &import)
        .await;
    assert_eq!(answer.unwrap()["error_code"], 409);
}

#[tokio::test]
async fn a_quarantined_schema_inherits_metadata_and_cannot_be_deleted() {
    let scene = Scene::new().await;
    let mut latest = avro(&[("a", "int")]);
    latest["metadata"] = json!({"properties": {"owner": "shop", "confluent:version": "4"}});
    scene.answers("GET /subjects/t-value/versions/latest", latest);
    scene.register().await;
    let inherited = &scene.bodies("POST /subjects/Q/versions")[0]["metadata"];
    assert_eq!(*inherited, json!({"properties": {"owner": "shop"}}));
    let subject = &scene.changes().list(None)[0].quarantines[0].quarantine_subject;
    let answer = scene
        .send(&format!("DELETE /subjects/{subject}"), &Value::Null)
        .await;
    assert_eq!(answer.unwrap()["error_code"], 42205);
}

#[tokio::test]
async fn an_approval_keeps_the_subjects_other_settings_and_tells_of_a_new_id() {
    let scene = Scene::new().await;
    scene.answers("GET /config/t-value", json!({"normalize": true}));
    scene.answers("GET /config", json!({"compatibilityLevel": "FULL"}));
    scene.answers("PUT /config/t-value", json!({}));
    scene.answers("DELETE /config/t-value", json!({}));
    scene.register().await;
    let change = scene.changes().list(None).remove(0);
    let approval = scene.changes().approve(&change.id, "ada").await.unwrap();
    assert_eq!((approval.registered[0].id, approval.warnings.len()), (8, 1));
    assert_eq!(
        scene.bodies("PUT /config/t-value"),
        [
            json!({"compatibility": "NONE"}),
            json!({"compatibility": "FULL", "normalize": true}),
            json!({"normalize": true})
        ]
    );
    assert!(scene.server.state.overrides().open.is_empty());
}
