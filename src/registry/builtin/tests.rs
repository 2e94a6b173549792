use axum::http::HeaderMap;
use serde_json::{Value, json};

use crate::registry::tests::{Kafka, avro};
use crate::registry::{Call, Registry};

struct Scene {
    registry: Registry,
    _kafka: Kafka,
}

impl Scene {
    async fn new() -> Self {
        let kafka = Kafka::start();
        Self {
            registry: Registry::new(None, kafka.state().await).unwrap(),
            _kafka: kafka,
        }
    }

    /// The body of a success, or the code of an error.
    async fn send(&self, line: &str, body: &Value) -> Result<Value, u32> {
        let answer = self
            .registry
            .call(&Call::parse(line).sending(body))
            .await
            .unwrap();
        match answer.status.as_u16() {
            200 => Ok(serde_json::from_slice(&answer.body).unwrap()),
            _ => Err(answer.error_code().unwrap()),
        }
    }

    async fn ask(&self, line: &str) -> Result<Value, u32> {
        self.send(line, &Value::Null).await
    }

    async fn register(&self, subject: &str, body: &Value) -> Result<Value, u32> {
        let line = format!("POST /subjects/{subject}/versions");
        Ok(self.send(&line, body).await?["id"].take())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_schema_has_one_id_under_every_subject() {
    let scene = Scene::new().await;
    let (int, long) = (avro(&[("a", "int")]), avro(&[("a", "long")]));
    for (subject, schema, id) in [
        ("x", &int, 1),
        ("x", &long, 2),
        ("y", &long, 2),
        ("x", &int, 1),
    ] {
        assert_eq!(scene.register(subject, schema).await, Ok(json!(id)));
    }
    for (line, expected) in [
        ("GET /subjects", json!(["x", "y"])),
        ("GET /subjects?subjectPrefix=y", json!(["y"])),
        ("GET /subjects?offset=1&limit=-1", json!(["y"])),
        ("GET /subjects/x/versions", json!([1, 2])),
        ("GET /schemas/ids/2/subjects", json!(["x", "y"])),
        (
            "GET /schemas/ids/1/versions",
            json!([{"subject": "x", "version": 1}]),
        ),
        ("GET /associations/resources/-/x", json!([])),
        ("GET /config", json!({"compatibilityLevel": "BACKWARD"})),
        (
            "GET /mode/x?defaultToGlobal=True",
            json!({"mode": "READWRITE"}),
        ),
    ] {
        assert_eq!(scene.ask(line).await, Ok(expected), "{line}");
    }
    let found = scene.send("POST /subjects/x", &long).await.unwrap();
    assert_eq!(
        Ok(&found),
        scene.ask("GET /subjects/x/versions/latest").await.as_ref()
    );
    let by_guid = format!("GET /schemas/guids/{}", found["guid"].as_str().unwrap());
    assert_eq!(scene.ask(&by_guid).await.unwrap()["schema"], long["schema"]);
    assert_eq!(
        scene.ask("GET /schemas?latestOnly=true").await.unwrap()[0],
        found
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_mistake_has_the_code_that_clients_know() {
    let scene = Scene::new().await;
    let int = avro(&[("a", "int")]);
    scene.register("x", &int).await.unwrap();
    let with = |key: &str, value: Value| json!({"schema": "\"int\"", key: value});
    let missing = json!([{"name": "n", "subject": "nowhere", "version": 1}]);
    for (line, body, code) in [
        ("GET /subjects/y/versions", Value::Null, 40401),
        ("GET /subjects/x/versions/2", Value::Null, 40402),
        ("GET /subjects/x/versions/0", Value::Null, 42202),
        ("GET /schemas/ids/2", Value::Null, 40403),
        ("GET /config/x", Value::Null, 40408),
        ("GET /mode/x", Value::Null, 40409),
        ("GET /exporters", Value::Null, 404),
        ("POST /subjects/y", int.clone(), 40401),
        ("POST /subjects/x", avro(&[("a", "long")]), 40403),
        ("POST /subjects/x/versions", avro(&[("a", "string")]), 409),
        ("POST /subjects/y/versions", json!({"schema": "{"}), 42201),
        ("POST /subjects/y/versions", json!([]), 42201),
        (
            "POST /subjects/y/versions",
            with("schemaType", json!("XML")),
            42201,
        ),
        (
            "POST /subjects/y/versions",
            with("references", missing),
            42201,
        ),
        (
            "POST /subjects/y/versions",
            with("ruleSet", json!({"domainRules": [{}]})),
            42201,
        ),
        ("POST /subjects/y/versions", with("id", json!(9)), 42205),
        (
            "POST /subjects/y/versions",
            json!({"schema": " ".repeat(4 << 20)}),
            42209,
        ),
        ("POST /subjects/\u{1b}/versions", int, 42208),
        ("PUT /config", json!({"compatibility": "SIDEWAYS"}), 42203),
        (
            "PUT /config",
            json!({"compatibility": "NONE", "alias": "y"}),
            42203,
        ),
        ("PUT /mode", json!({"mode": "IMPORT"}), 42204),
    ] {
        assert_eq!(scene.send(line, &body).await, Err(code), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_level_checks_its_direction_and_its_depth() {
    let scene = Scene::new().await;
    let set = async |level| {
        scene
            .send("PUT /config/x", &json!({"compatibility": level}))
            .await
    };
    set("none").await.unwrap();
    for kind in ["string", "long"] {
        scene.register("x", &avro(&[("a", kind)])).await.unwrap();
    }
    for (level, expected) in [
        ("NONE", [true, true]),
        ("BACKWARD", [true, false]),
        ("FORWARD", [false, true]),
        ("FULL", [false, false]),
        ("BACKWARD_TRANSITIVE", [false, false]),
        ("FORWARD_TRANSITIVE", [false, false]),
    ] {
        set(level).await.unwrap();
        for (kind, expected) in ["double", "int"].into_iter().zip(expected) {
            let schema = avro(&[("a", kind)]);
            let answer = scene
                .send("POST /compatibility/subjects/x/versions", &schema)
                .await;
            assert_eq!(
                answer,
                Ok(json!({"is_compatible": expected})),
                "{level} {kind}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_is_soft_first_spares_references_and_frees_no_id() {
    let scene = Scene::new().await;
    scene.register("x", &avro(&[("a", "int")])).await.unwrap();
    let link = json!({"name": "Row", "subject": "x", "version": -1});
    let referring = json!({"schema": r#"["null","Row"]"#, "references": [link]});
    scene.register("y", &referring).await.unwrap();
    for (line, expected) in [
        ("GET /subjects/x/versions/1/referencedby", Ok(json!([2]))),
        ("DELETE /subjects/x", Err(42206)),
        ("DELETE /subjects/y?permanent=true", Err(40405)),
        ("DELETE /subjects/y/versions/1?permanent=true", Err(40407)),
        ("DELETE /subjects/y/versions/latest", Ok(json!(1))),
        ("DELETE /subjects/y/versions/1", Err(40406)),
        ("DELETE /subjects/y", Err(40404)),
        ("GET /subjects", Ok(json!(["x"]))),
        ("GET /subjects?deleted=True", Ok(json!(["x", "y"]))),
        ("GET /schemas/ids/2/schema", Ok(json!(["null", "Row"]))),
        ("DELETE /subjects/y?permanent=true", Ok(json!([1]))),
        ("GET /schemas/ids/2", Err(40403)),
    ] {
        assert_eq!(scene.ask(line).await, expected, "{line}");
    }
    assert_eq!(scene.register("y", &referring).await, Ok(json!(3)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_is_found_by_its_metadata() {
    let scene = Scene::new().await;
    for release in ["old", "new"] {
        let tagged = json!({"schema": "\"int\"", "metadata": {"properties": {"release": release}}});
        scene.register("x", &tagged).await.unwrap();
    }
    let found = scene
        .ask("GET /subjects/x/metadata?key=release&value=old")
        .await;
    assert_eq!(found.unwrap()["version"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn metadata_that_is_too_deep_to_read_back_is_never_stored() {
    let scene = Scene::new().await;
    let nested = |depth| {
        let metadata = (0..depth).fold(Value::Null, |inner, _| json!([inner]));
        json!({"schema": "\"int\"", "metadata": metadata})
    };
    for depth in [100, 124, 126] {
        assert_eq!(scene.register("x", &nested(depth)).await, Err(42201));
    }
    assert_eq!(scene.register("x", &nested(99)).await, Ok(json!(1)));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_java_client_gets_only_fields_that_it_knows_and_a_later_one_gets_all() {
    let scene = Scene::new().await;
    let plain = avro(&[("a", "int")]);
    let mut tagged = plain.clone();
    tagged["metadata"] = json!({"properties": {"owner": "shop"}});
    scene.register("tagged", &tagged).await.unwrap();
    let fields = async |line: &str, headers: &[(&str, &str)]| {
        let header = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let headers: HeaderMap = headers.iter().map(header).collect();
        let call = Call::parse(line)
            .sending(&plain)
            .on_behalf_of(Some(&headers));
        let body: Value = scene
            .registry
            .call(&call)
            .await
            .unwrap()
            .read(&call)
            .unwrap();
        let object = body.get(0).unwrap_or(&body).as_object().unwrap();
        let mut names: Vec<_> = object.keys().map(String::as_str).collect();
        names.sort_unstable();
        names.join(" ")
    };
    let java = ("user-agent", "Java/1.8.0_292");
    let later = ("confluent-accept-unknown-properties", "true");
    let version = "id schema subject version";
    for (line, expected) in [
        ("POST /subjects/x/versions", "id"),
        ("POST /subjects/x?deleted=true", version),
        ("POST /subjects/tagged?deleted=true", version),
        ("GET /subjects/x/versions/latest", version),
        ("GET /subjects/x/versions/1", version),
        ("GET /schemas?subjectPrefix=x", version),
        ("GET /schemas/ids/1?fetchMaxId=false", "schema"),
        ("GET /schemas/ids/2", "schema"),
    ] {
        assert_eq!(fields(line, &[java]).await, expected, "{line}");
        for headers in [&[java, later][..], &[("user-agent", "curl/8")], &[]] {
            assert!(fields(line, headers).await.contains("guid"), "{line}");
        }
    }
    for (line, field) in [
        ("POST /subjects/x/versions?normalize=false", "guid"),
        ("POST /subjects/x?normalize=false", "guid"),
        ("GET /schemas/ids/1?subject=tagged", "metadata"),
        ("GET /subjects/tagged/versions/1", "metadata"),
    ] {
        assert!(fields(line, &[java]).await.contains(field), "{line}");
    }
}
