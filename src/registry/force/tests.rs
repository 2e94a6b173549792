//! Overrides against models of outside registries, which are written from their sources.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::registry::tests::{Kafka, Stub};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Make {
    Confluent,
    /// With no DELETE of a subject's settings.
    OldConfluent,
    /// From 3.0.12, with the default level of its properties.
    Apicurio(&'static str),
    /// From 3.0.4 to 3.0.11, where a PUT of NONE deletes the subject's rule.
    EarlyApicurio3,
    /// The same, and it ignores `defaultToGlobal`.
    Apicurio2,
}

const MAKES: [Make; 6] = [
    Make::Confluent,
    Make::OldConfluent,
    Make::Apicurio("NONE"),
    Make::Apicurio("BACKWARD"),
    Make::EarlyApicurio3,
    Make::Apicurio2,
];
const GLOBAL: &str = "FULL";

struct Model {
    make: Make,
    levels: HashMap<String, String>,
    /// The caller is as good as dead once these are used up.
    requests_left: usize,
    /// What a replica that lags shows of every subject.
    stale: Option<&'static str>,
}

impl Model {
    fn answer(&mut self, call: &Call) -> Answer {
        let answer = (self.requests_left > 0).then(|| self.carry_out(call));
        self.requests_left = self.requests_left.saturating_sub(1);
        let answer = answer.filter(|_| self.requests_left > 0);
        answer.unwrap_or_else(|| Failure::new(503, "").into())
    }

    fn carry_out(&mut self, call: &Call) -> Answer {
        let shown = |level: &str| Answer::ok(&json!({ LEVEL: level }));
        let Some(subject) = call.path.get(1) else {
            return shown(GLOBAL);
        };
        let own = self.levels.get(subject).cloned();
        let is_none = own.as_deref() == Some("NONE");
        let body: Value = serde_json::from_slice(&call.body).unwrap_or_default();
        let is_early = matches!(self.make, Make::EarlyApicurio3 | Make::Apicurio2);
        match (call.method.as_str(), self.make) {
            ("POST", _) if is_none => return Answer::ok(&json!({"id": 1})),
            ("POST", _) => return Failure::new(409, "Incompatible").into(),
            ("GET", make) => {
                return match (self.stale.or(own.as_deref()), make) {
                    (Some(level), _) => shown(level),
                    (None, Make::Apicurio2) => shown("NONE"),
                    (None, Make::OldConfluent) => Failure::new(40401, "").into(),
                    (None, _) if call.flag("defaultToGlobal") => shown(GLOBAL),
                    (None, Make::Confluent) => Failure::new(40408, "").into(),
                    (None, Make::Apicurio(default)) => shown(default),
                    (None, Make::EarlyApicurio3) => shown("NONE"),
                };
            }
            ("PUT", _) if is_early && body["compatibility"] == "NONE" => {
                self.levels.remove(subject)
            }
            ("PUT", _) => {
                let level = body["compatibility"].as_str().unwrap();
                self.levels.insert(subject.clone(), level.to_owned())
            }
            (_, Make::OldConfluent) => return Failure::new(405, "").into(),
            (_, Make::Apicurio(_)) if is_none => None,
            _ => self.levels.remove(subject),
        };
        Answer::ok(&json!({}))
    }
}

struct Scene {
    model: Arc<Mutex<Model>>,
    stub: Stub,
    kafka: Kafka,
    registry: Registry,
}

impl Scene {
    async fn new(make: Make) -> Self {
        let model = Arc::new(Mutex::new(Model {
            make,
            levels: HashMap::new(),
            requests_left: usize::MAX,
            stale: None,
        }));
        let (served, kafka) = (model.clone(), Kafka::start());
        let stub = Stub::start(move |call| served.lock().answer(call)).await;
        let registry = Registry::new(Some(stub.url.clone().into()), kafka.state().await).unwrap();
        Self {
            model,
            stub,
            kafka,
            registry,
        }
    }

    async fn force(&self, subject: &str) -> Result<Answer, RegistryError> {
        let registration = Call::parse(&format!("POST /subjects/{subject}/versions"));
        self.registry.force(subject, &registration).await
    }

    /// By a sidecar that knows only the state topic.
    async fn repair(&self) {
        self.model.lock().requests_left = usize::MAX;
        let (remote, state) = (self.stub.url.clone().into(), self.kafka.state().await);
        let sidecar = Registry::new(Some(remote), state).unwrap();
        sidecar.repair().await.unwrap();
    }

    fn set(&self, subject: &str, level: Option<&str>) {
        let levels = &mut self.model.lock().levels;
        levels.extend(level.map(|it| (subject.to_owned(), it.to_owned())));
    }

    fn level(&self, subject: &str) -> Option<String> {
        self.model.lock().levels.get(subject).cloned()
    }
}

#[tokio::test]
async fn a_level_is_put_back_wherever_the_override_is_cut_off() {
    let run = async |make, own: Option<&str>| {
        let scene = Scene::new(make).await;
        let can_lift = !matches!(make, Make::EarlyApicurio3 | Make::Apicurio2);
        // More than one attempt takes, and then no limit.
        let limits: Vec<_> = (1..=11).chain([usize::MAX]).collect();
        let mut answer = None;
        for limit in &limits {
            scene.set(&limit.to_string(), own);
            scene.model.lock().requests_left = *limit;
            answer = scene.force(&limit.to_string()).await.ok();
        }
        let answer = answer.unwrap();
        assert_eq!(answer.status.is_success(), can_lift, "{make:?} {own:?}");
        assert_eq!(answer.message().contains("Apicurio"), !can_lift);
        let is_cut_off = |it: &usize| scene.level(&it.to_string()).as_deref() != own;
        assert!(limits.iter().any(is_cut_off), "{make:?} {own:?}");

        scene.repair().await;
        for limit in limits {
            let level = scene.level(&limit.to_string());
            let is_back = match (make, own, level.as_deref()) {
                (Make::OldConfluent, None, Some(level)) => level == GLOBAL,
                (_, own, level) => level == own,
            };
            assert!(is_back, "{make:?} {own:?} {limit}: {level:?}");
        }
    };
    let cases = MAKES.map(|make| [None, Some("BACKWARD")].map(|own| (make, own)));
    join_all(
        cases
            .into_iter()
            .flatten()
            .map(|(make, own)| run(make, own)),
    )
    .await;
}

#[tokio::test]
async fn a_replica_that_lags_costs_no_subject_its_level() {
    let scene = Scene::new(Make::Confluent).await;
    scene.set("s", Some("FULL_TRANSITIVE"));
    // The first override's lift is not shown until the second has begun.
    for stale in ["FULL_TRANSITIVE", "NONE"] {
        scene.model.lock().stale = Some(stale);
        assert!(scene.force("s").await.unwrap().status.is_success());
        assert_eq!(scene.level("s").unwrap(), "FULL_TRANSITIVE");
    }
}

#[tokio::test]
async fn a_repair_spares_an_operators_level_and_takes_no_journalled_none_for_one() {
    let scene = Scene::new(Make::Apicurio("NONE")).await;
    for (subject, level) in [("left", "NONE"), ("changed", "FORWARD")] {
        let config = SubjectConfig::from_iter([(LEVEL.to_owned(), "NONE".into())]);
        let began = CompatibilityOverride::new(Uuid::new_v4(), subject, config, None).begin();
        scene.registry.state.append(&began).await.unwrap();
        scene.set(subject, Some(level));
    }
    scene.repair().await;
    let levels = ["left", "changed"].map(|it| scene.level(it));
    assert_eq!(levels, [None, Some("FORWARD".into())]);
}
