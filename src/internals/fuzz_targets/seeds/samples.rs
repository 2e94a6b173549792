//! The seeds that no capture holds, written out.

use serde_json::{Value, json};

use super::Seeds;
use crate::internals::fuzz_targets::join;

/// For each format, two schemas and a payload of the second that can be adapted to the first.
pub fn adapted_payloads() -> Seeds {
    let avro = |fields: Value| json!({"type": "record", "name": "R", "fields": fields}).to_string();
    let connect = |fields: Value| json!({"type": "struct", "fields": fields}).to_string();
    let object = |properties: Value| {
        json!({"type": "object", "required": ["a"], "properties": properties}).to_string()
    };
    let proto = |fields: &str| format!(r#"syntax = "proto3"; message R {{ {fields} }}"#);
    vec![
        join([
            "\0",
            &avro(
                json!([{"name": "a", "type": "int"}, {"name": "gone", "type": "int"}, {"name": "was", "type": "string"}]),
            ),
            &avro(json!([{"name": "a", "type": "long"}, {"name": "is", "type": "string"}])),
            "\x02\x02x",
        ]),
        join([
            "\x01",
            &object(json!({"a": {"type": "integer", "maximum": 9}})),
            &object(json!({"a": {"type": "integer"}, "b": {"type": "string"}})),
            r#"{"a":1,"b":"x"}"#,
        ]),
        join([
            "\x02",
            &proto("int32 a = 1; repeated string b = 2;"),
            &proto("int64 a = 1; repeated string b = 2; bool c = 3;"),
            "\x08\x01\x12\x01x\x18\x01",
        ]),
        join([
            "\x03",
            &connect(json!([{"field": "a", "type": "int8"}, {"field": "gone", "type": "int8"}])),
            &connect(json!([{"field": "a", "type": "int64"}])),
            r#"{"a":1}"#,
        ]),
    ]
}

pub fn state() -> Seeds {
    let edits = [
        r#"broker/1 {"version":1,"nodes":[1001,1003]}"#,
        r#"policy/1 {"version":1,"revision":1,"name":"shop","text":"topics = [\"shop.*\"]","by":"ada"}"#,
        r#"policy/2 {"version":1,"revision":2,"name":"shop","text":null,"by":"ada","restores":1}"#,
        r#"registry/1 {"version":1,"revision":0,"edit":"register","subject":"s","number":1,"id":1,"entry":{"guid":"g","schema":"\"int\""}}"#,
        r#"registry/2 {"version":1,"revision":1,"edit":"level","subject":"s","level":"FULL"}"#,
        r#"registry/3 {"version":1,"revision":2,"edit":"delete","subject":"s","numbers":[1],"permanent":true}"#,
        r#"lift/1 {"version":1,"id":"l","subject":"s","config":{},"is_over":false}"#,
        r#"quarantine/1 {"version":1,"subject":"s","quarantine_subject":"q","id":1,"topic":"t","side":"key","reason":"","schema":{"format":"avro","text":"\"int\""}}"#,
    ];
    let folded = include_str!("../../../state/one_of_each.txt")
        .lines()
        .map(|line| {
            let (kind, fields) = line.split_once(' ').unwrap();
            format!(r#"{kind}/1 {{"version":1,{fields}}}"#)
        });
    let replaceable = [
        r#"sidecar/ID {"version":1,"host":"h","listen":"a:1","release":"0.1.0","state_topic":"s","dead_letter_topic":"d","has_store":false,"chunk_bytes":9,"policies":{"p.toml":{"digest":"0"}},"schemas":{}}"#,
        r#"heartbeat-request/all {"version":1,"traffic":true}"#,
        r#"heartbeat/ID {"version":1,"running":false}"#,
        r#"traffic/ID {"version":1,"topics":{"t":{"totals":[1,0,0,0,0],"last_ms":5}},"left_out":0}"#,
        r#"adapted/ID {"version":1,"changes":{"c":{"adapted":7,"refused":1}}}"#,
        r#"own-topic/state {"version":1,"dead_letter_topic":null,"id":"ID"}"#,
        r#"sequencers/7/2 {"version":1,"state":"saved","has_all_partitions":true,"must_abort":false,"partitions":[]}"#,
        r#"sequencers/7/2 {"version":1,"state":"taken","offset":0,"by":"a"}"#,
        r#"messages/t {"version":1,"changes":{"c":"holding"}}"#,
        r#"job-cancel/j {"version":1,"by":"ada"}"#,
        "verification/t/whole-equal",
        "sidecar/ID",
    ];
    let replaceable =
        replaceable.map(|it| it.replace("ID", "00000000-0000-0000-0000-000000000007"));
    let snapshot: Value = include_str!("../../../state/snapshot.json")
        .parse()
        .unwrap();
    let mark = json!({"version": 1, "dead_letter_topic": "d", "dead_letter_topic_id": "i", "topic": "t",
        "partition": 2, "dead_letter_partition": 0, "outcome": "discarded", "offsets": [[3, 9]], "by": "ada"});
    let backup = json!({"version": 1, "state_topic": "s", "exported_ms": 5, "snapshot": snapshot,
        "records": [{"offset": 3, "at_ms": 4, "key": "resolved/1", "value": mark}]});
    let decision = r#"decision/2 {"version":1,"id":"d","topic":"t","approved":true,"by":"ada"}"#;
    let baseline =
        |text| json!([{"topic": "a", "side": "value", "schema": {"format": "avro", "text": text}}]);
    let baselines_file = json!({"kind": "headgate-baselines", "version": 1,
        "policy_files": {"a.toml": "topics = ['a']"}, "stored_policies": [{"name": "b", "text": "topics = ['b']"}],
        "baselines": baseline("\"int\""), "waiting_changes": baseline("\"string\"")});
    vec![
        join(edits),
        join(folded),
        join(replaceable),
        join([&backup.to_string(), decision]),
        baselines_file.to_string().into(),
    ]
}

pub fn registry_calls() -> Seeds {
    let post = |path: &str, body: Value| format!("POST {path}\n{body}");
    let row = json!({"type": "record", "name": "Row", "namespace": "shop", "fields": [{"name": "a", "type": {"type": "int"}}]});
    let row = json!({"schema": row.to_string(), "metadata": {"properties": {"owner": "shop"}}});
    let link = json!({"name": "shop.Row", "subject": "t-value", "version": -1});
    let proto = json!({"schemaType": "PROTOBUF", "schema": "syntax = \"proto3\"; message A { int32 a = 1; }"});
    let titled = json!({"schemaType": "JSON", "schema": r#"{"title":"A","type":"object"}"#});
    vec![
        join([
            &post("/subjects/t-value/versions", row.clone()),
            &post(
                "/subjects/u/versions",
                json!({"schema": r#"["null","shop.Row"]"#, "references": [link]}),
            ),
            &post("/subjects/t-value?deleted=true", row.clone()),
            &post(
                "/compatibility/subjects/t-value/versions/latest?verbose=true",
                row,
            ),
            "GET /subjects/t-value/metadata?key=owner&value=shop",
            "GET /subjects/t-value/versions/1/referencedby",
            "DELETE /subjects/u/versions/1",
            "DELETE /subjects/u?permanent=true",
        ]),
        join([
            "PUT /config\n{\"compatibility\":\"FULL_TRANSITIVE\"}",
            &post("/contexts/.eu/subjects/t-A/versions", proto),
            &post("/subjects/a%2Fb-A/versions", titled),
            "PUT /mode/t\n{\"mode\":\"READONLY\"}",
            "GET /schemas/ids/1?format=serialized",
            "GET /schemas?latestOnly=true&subjectPrefix=:*:&offset=1&limit=2",
        ]),
    ]
}

pub fn settings() -> Seeds {
    let destinations = format!(
        "[on-call]\nurl = 'https://hooks.invalid/a'\nsecret = 'whsec_{}'\n\n\
         [chat]\nurl = 'https://chat.invalid/b'\nformat = 'slack'\n",
        "abcd".repeat(8)
    );
    let properties = r"# A comment
        connector.class = io.debezium.connector.postgresql.PostgresConnector
        topic.prefix: shop
        table.include.list=public\\.ord.*,\
            public.a{1\\,2}
        column.mask.with.3.chars=.*\\.id
        message.key.columns=public.orders:id,\u00e9;x:y
        unavailable.value.placeholder=hex:00ff
        transforms=route
        transforms.route.type=RegexRouter
        transforms.route.regex=(.*)\\.orders
        transforms.route.replacement=$1_all";
    let sink = r#"{"name":"sink","config":{"connector.class":"JdbcSink","topics.regex":"shop\\..*","tasks.max":1}}"#;
    let all = [
        ["tokens", "0123456789abcdef\n"],
        [
            "tokens",
            "# Ours\nada 0123456789abcdef\nci: fedcba9876543210 # Builds\n",
        ],
        ["destinations", &destinations],
        ["connector", properties],
        ["connector", sink],
        [
            "aws",
            "[profile \"a b\"]\nregion = 'eu' ; Ours\n[services s]\ns3 =\n  endpoint_url = x\n",
        ],
        ["pairs", "cluster = lkc-1, pools=pool-1, pool-2"],
        [
            "oidc",
            r#"{"access_token":"abc","expires_in":"300","error":"none"}"#,
        ],
        [
            "config",
            "kafka = [\"a:1\", \"b:2\"]\nmemory_budget = \"64 MiB\"\nregistry = 'http://r:8081'\nmax-in-flight = 5\n",
        ],
        ["etags", "W/\"6\", \"7\""],
        ["bound", "00c4962a-1500-7"],
        ["host", "[::1]:8080"],
        ["address", "https://ada@registry.invalid:8081/api"],
        ["store", "s3://bucket/a%20prefix"],
        ["jwt", "e30.eyJleHAiOjEwMDB9.c2ln"],
    ];
    all.map(join).into()
}

/// A column's type, a value in SQL's text, and another in an event's JSON or as a default.
#[rustfmt::skip]
const POSTGRES_VALUES: [[&str; 3]; 21] = [
    ["int4[]", "[0:1]={{1,NULL},{\"3\",4}}", "[1,null]"],
    ["numeric(10,2)", "12.34", r#""BNI=""#],
    ["numeric", "-Infinity", r#"{"scale":1,"value":"Cw=="}"#],
    ["money", "12.50", r#""DQ==""#],
    ["float8", "1.5e-7", r#""NaN""#],
    ["text", "it's", "'it''s'::text"],
    ["bytea", r"\x00ff", r#""AP8=""#],
    ["bit(9)", "101010101", r#""VQE=""#],
    ["uuid", "00000000-0000-0000-0000-00000000000a", "gen_random_uuid()"],
    ["jsonb", r#"{"a": [1.50]}"#, r#""{\"a\":1}""#],
    ["date", "0044-03-15 BC", r#"{"year":2024,"month":2,"day":29}"#],
    ["timetz", "10:15:30.25+02", r#""08:15:30.25Z""#],
    ["timestamptz(3)", "2024-12-31 23:59:59.5+00", "9223372036825200000"],
    ["tstzrange", r#"["2024-01-01 00:00:00+02",)"#, r#""empty""#],
    ["interval", "P1Y-2M3DT4H5M-6.5S", "2629800000000"],
    ["hstore", r#""a"=>"1", "b"=>NULL"#, r#""{\"a\":\"1\"}""#],
    ["point", "(1,2.5)", r#"{"x":1,"y":2.5,"wkb":"AQEAAAA=","srid":4326}"#],
    ["polygon", "((0,0),(1,1),(1,0))", r#"{"wkb":"AQMAAAABAAAAAAAAAA=="}"#],
    ["circle", "<(1,2),3>", r#"{"center":{"x":1,"y":2},"radius":3}"#],
    ["geometry", "0101000020E6100000000000000000F03F0000000000000040", r#"{"wkb":"AQEAAAA="}"#],
    ["sparsevec(5)", "{1:0.1,3:2}/5", r#"{"dimensions":5,"vector":[[1,0.1]]}"#],
];

#[rustfmt::skip]
const MYSQL_VALUES: [[&str; 3]; 8] = [
    ["bigint unsigned", "18446744073709551615", r#""AP//////////""#],
    ["decimal(10,2)", "12.30", "'1.5'"],
    ["float", "1.2345678", "1.23457"],
    ["json", r#"{"a": 1e2, "t": "10:00:00.500000", "b": "base64:type15:AA=="}"#, r#""[1.0]""#],
    ["datetime(6) not null", "2024-00-00 10:00:00", "CURRENT_TIMESTAMP(6)"],
    ["time(6)", "-838:59:59.000000", "-500000"],
    ["point", "\0\0\0\0\x01\x01\0\0\0aaaaaaaabbbbbbbb", r#"{"x":1,"y":2}"#],
    ["vector(2)", "aaaabbbb", "[0.1,-3e10]"],
];

pub fn database() -> Seeds {
    let mut seeds = Vec::new();
    for (engine, all) in [
        ("postgres", &POSTGRES_VALUES[..]),
        ("mysql", &MYSQL_VALUES[..]),
    ] {
        let seed =
            |&[declared, sql, other]: &[&str; 3]| join([engine, declared, "", "", sql, other]);
        seeds.extend(all.iter().map(seed));
    }
    seeds.push(join([
        "postgres",
        "timestamp",
        "name=a\ntime.precision.mode=connect\ndecimal.handling.mode=string\nbinary.handling.mode=hex",
        r#"{"type":"int64","name":"org.apache.kafka.connect.data.Timestamp"}"#,
        "1970-01-01 00:00:00.0015",
        "1",
    ]));
    let event =
        |source: Value| json!({"op": "u", "after": {"id": 1}, "source": source}).to_string();
    let in_binlog = |gtid: &str| {
        event(
            json!({"name": "db", "server_id": 1, "gtid": gtid, "file": "bin.000002", "pos": 4, "row": 1, "ts_ms": 5}),
        )
    };
    let (at_lsn, flattened) = (
        event(json!({"lsn": 7, "ts_us": 9})),
        r#"{"id":1,"__lsn":"8"}"#,
    );
    seeds.extend([
        join([
            "positions",
            "a:1-5:7:tag:1-2,\nb:3",
            "a:2-4",
            &in_binlog("a:3"),
            &in_binlog("a:tag:1"),
        ]),
        join([
            "positions",
            "0-1-100,1-2-5",
            "0-1-90",
            &in_binlog("0-1-95"),
            &in_binlog("0-1-96"),
        ]),
        join(["positions", "", "", &at_lsn, flattened]),
        join(["catalog", r"enum('it''s','a\\b,c')", "'it''s'"]),
        join(["key", "Struct{a=eu,b=7}"]),
    ]);
    seeds
}
