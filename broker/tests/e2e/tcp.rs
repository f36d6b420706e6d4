//! Tests who may reach the broker's services: tokens, TLS, and the permissions of sockets.

use std::{fs, io::Read, net::TcpStream, os::unix::fs::MetadataExt};

use futures::stream::iter;
use hookwire_proto::v1::{
    admin_service_client::AdminServiceClient, decide_response::Answer,
    gateway_service_client::GatewayServiceClient, history_service_client::HistoryServiceClient,
    plugin_service_client::PluginServiceClient, trial_service_client::TrialServiceClient, *,
};
use hookwire_sdk::{Connection, channel::Channel};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tonic::Code;

use crate::{
    remote::{listening, plugin},
    support::*,
};

const OPEN: &str = "listen:
  gateway: {address: '127.0.0.1:0', tokens: [{token: gateway-token-of-work, profiles: [work]}]}
  admin: {address: '127.0.0.1:0', tokens: [{token: admin-token-of-work, profiles: [work]}]}
  plugin: {address: '127.0.0.1:0'}
plugins:
  audit: {builtin: jsonl}
  guard: {token: token-of-the-guard, hooks: {pre_verify: veto}}
profiles: {work: {plugins: [audit]}, other: {plugins: [audit, guard]}}";

async fn dial(broker: &Broker, service: &str, token: &str) -> Channel {
    Connection::new(broker.listener(service), token)
        .dial()
        .await
        .unwrap()
}

fn code<T>(result: Result<T, tonic::Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_or_wrong_token_is_refused_on_every_call_of_every_service() {
    let broker = Broker::ready(OPEN);
    for [for_gateway, for_admin, for_plugin] in [
        [""; 3],
        ["wrong"; 3],
        [
            "admin-token-of-work",
            "token-of-the-guard",
            "gateway-token-of-work",
        ],
    ] {
        let mut gateway = GatewayServiceClient::new(dial(&broker, "gateway", for_gateway).await);
        let mut admin = AdminServiceClient::new(dial(&broker, "admin", for_admin).await);
        let mut history = HistoryServiceClient::new(dial(&broker, "admin", for_admin).await);
        let mut trial = TrialServiceClient::new(dial(&broker, "admin", for_admin).await);
        let codes = [
            code(gateway.decide(DecideRequest::default()).await),
            code(gateway.decide_stream(iter([])).await),
            code(gateway.publish(iter([])).await),
            code(gateway.watch_plan(iter([])).await),
            code(admin.status(StatusRequest {}).await),
            code(admin.reload(ReloadRequest::default()).await),
            code(admin.bypass(BypassRequest::default()).await),
            code(admin.tail(TailRequest::default()).await),
            code(history.log(LogRequest::default()).await),
            code(history.sessions(SessionsRequest::default()).await),
            code(history.usage(UsageRequest::default()).await),
            code(history.forget(ForgetRequest::default()).await),
            code(history.backfill(BackfillRequest::default()).await),
            code(trial.explain(ExplainRequest::default()).await),
            code(trial.policies(PoliciesRequest::default()).await),
            code(
                PluginServiceClient::new(dial(&broker, "plugin", for_plugin).await)
                    .attach(iter([]))
                    .await,
            ),
        ];
        assert_eq!(codes, [Code::Unauthenticated; 16]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_reaches_only_its_profiles_and_a_reload_revokes_it() {
    let broker = Broker::ready(OPEN);
    let mut gateway =
        GatewayServiceClient::new(dial(&broker, "gateway", "gateway-token-of-work").await);
    let request = |profile| DecideRequest {
        event: Some(Event::new("pre_tool_call", profile)),
        ..Default::default()
    };
    assert_eq!(
        code(gateway.decide(request("other")).await),
        Code::PermissionDenied
    );
    assert_eq!(
        code(gateway.decide(request("")).await),
        Code::PermissionDenied
    );
    let streamed = gateway
        .decide_stream(iter([DecideStreamRequest {
            call_id: 1,
            request: Some(request("other")),
        }]))
        .await;
    let answer = streamed
        .unwrap()
        .into_inner()
        .message()
        .await
        .unwrap()
        .unwrap()
        .response
        .unwrap()
        .answer;
    assert!(matches!(answer, Some(Answer::Decision(decision)) if decision.is_block()));

    let entries = ["other", "work"]
        .map(|profile| Entry {
            entry: Some(entry::Entry::Event(Event::new("on_stream_end", profile))),
        })
        .into();
    let source = Some(Source {
        id: "a".into(),
        ..Default::default()
    });
    let published = gateway
        .publish(iter([PublishRequest {
            source,
            first_sequence: 1,
            entries,
            restated: vec![],
        }]))
        .await;
    assert_eq!(
        published
            .unwrap()
            .into_inner()
            .message()
            .await
            .unwrap()
            .unwrap()
            .refused,
        1
    );
    broker.observed("work", "audit", 1);
    assert_eq!(broker.plugin("other", "audit")["hooks"][0]["observed"], 0);

    let mut admin = AdminServiceClient::new(dial(&broker, "admin", "admin-token-of-work").await);
    assert_eq!(
        admin
            .status(StatusRequest {})
            .await
            .unwrap()
            .into_inner()
            .profiles
            .len(),
        1
    );
    let bypass = BypassRequest {
        plugin: "guard".into(),
        profile: "other".into(),
        seconds: 9,
        reason: "a".into(),
    };
    let theirs = TailRequest {
        profiles: vec!["other".into()],
        ..Default::default()
    };
    let codes = [
        code(admin.reload(ReloadRequest::default()).await),
        code(admin.bypass(bypass).await),
        code(admin.tail(theirs).await),
    ];
    assert_eq!(codes, [Code::PermissionDenied; 3]);
    let mut tail = admin
        .tail(TailRequest::default())
        .await
        .unwrap()
        .into_inner();
    for profile in ["other", "work"] {
        broker.emit("on_stream_start", profile, json!({}));
    }
    assert_eq!(
        tail.message()
            .await
            .unwrap()
            .unwrap()
            .event
            .unwrap()
            .profile,
        "work"
    );

    let mut plans = gateway
        .watch_plan(futures::stream::pending())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        plans
            .message()
            .await
            .unwrap()
            .unwrap()
            .plan
            .unwrap()
            .profiles
            .into_keys()
            .collect::<Vec<_>>(),
        ["work"]
    );
    broker.reload(&OPEN.replace("gateway-token-of-work", "gateway-token-anew"));
    assert_eq!(code(plans.message().await), Code::Unauthenticated);
}

/// Writes an authority `NAME.ca`, and `NAME.crt` and `NAME.key` for localhost.
pub(crate) fn certify(broker: &Broker, name: &str) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(["localhost".into()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    for (extension, pem) in [
        ("ca", authority.pem()),
        ("crt", certificate.pem()),
        ("key", key.serialize_pem()),
    ] {
        fs::write(broker.path(&format!("{name}.{extension}")), pem).unwrap();
    }
}

#[test]
fn mutual_tls_holds_both_ways_and_a_reload_renews_certificates() {
    let mut broker = Broker::configured("");
    certify(&broker, "ours");
    certify(&broker, "strangers");
    let files = |ca: &str, own: &str| {
        let named = [
            ("CA", format!("{ca}.ca")),
            ("CERT", format!("{own}.crt")),
            ("KEY", format!("{own}.key")),
        ];
        named.map(|(name, file)| {
            (
                format!("HOOKWIRE_TLS_{name}"),
                broker.home.path().join(file),
            )
        })
    };
    let [ours, unknown_client, unknown_server, renewed] = [
        ("ours", "ours"),
        ("ours", "strangers"),
        ("strangers", "ours"),
        ("strangers", "ours"),
    ]
    .map(|(ca, own)| files(ca, own));
    let (_server, port) = listening(plugin(&broker, "it").envs(ours.clone()));
    fs::write(broker.path("token"), "a-token-in-a-file\r\n").unwrap();
    let config = format!(
        "listen:
  gateway: {{address: '127.0.0.1:0', tls: {{cert: ours.crt, key: ours.key, client_ca: ours.ca}}, tokens: [{{token_file: token, profiles: '*'}}]}}
plugins:
  guard:
    address: https://localhost:{port}
    token: token-of-the-guard
    tls: {{ca: ours.ca, cert: ours.crt, key: ours.key}}
    config: {{block: Far away.}}
    hooks: {{pre_tool_call: {{role: veto, deadline: 50s}}}}
profiles: {{work: {{plugins: [guard]}}}}"
    );
    broker.configure(&config);
    broker.start();
    let emit = |files| {
        let mut command = broker.command(&["emit", "pre_tool_call", "--profile", "work"]);
        command.env(
            "HOOKWIRE_GATEWAY_ADDRESS",
            broker.listener("gateway").replace("127.0.0.1", "localhost"),
        );
        let output = command
            .env("HOOKWIRE_GATEWAY_TOKEN_FILE", "token")
            .env("HOOKWIRE_HOME", broker.path("far"))
            .envs(files)
            .output();
        String::from_utf8(output.unwrap().stdout)
            .unwrap()
            .contains("Far away.")
    };
    assert_eq!(
        [ours, unknown_client, unknown_server].map(emit),
        [true, false, false]
    );
    broker.reload(&config.replace(
        "{cert: ours.crt, key: ours.key,",
        "{cert: strangers.crt, key: strangers.key,",
    ));
    assert!(emit(renewed));
}

#[test]
fn a_connection_that_never_says_hello_is_closed() {
    let broker = Broker::ready(OPEN);
    for mut silent in
        ["plugin", "gateway"].map(|service| TcpStream::connect(broker.listener(service)).unwrap())
    {
        silent.set_read_timeout(Some(PATIENCE)).unwrap();
        silent.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn each_socket_has_its_own_group_and_mode() {
    let group = rustix::process::getgid().as_raw();
    let broker = Broker::ready(&format!(
        "listen: {{gateway: {{group: {group}}}, plugin: {{mode: 0666}}}}"
    ));
    let modes = ["gateway", "plugin", "admin"]
        .map(|service| broker.home.socket(service).metadata().unwrap().mode() & 0o777);
    assert_eq!(
        (
            modes,
            broker.home.run_dir().metadata().unwrap().mode() & 0o777
        ),
        ([0o660, 0o666, 0o600], 0o711)
    );
}

#[test]
fn an_unsafe_listener_or_address_is_a_mistake() {
    let remote = |keys: &str| {
        format!(
            "plugins: {{p: {{{keys}, hooks: {{pre_verify: veto}}}}}}\n\
             profiles: {{a: {{plugins: [p]}}}}"
        )
    };
    let tls_without_key = "tls: {cert: hookwire.yaml, key: hookwire.yaml}";
    let reused_token = "token: token-of-the-guard, hooks: {'*': observe}";
    let cases = [
        (
            "listen: {admin: {address: '127.0.0.1:1'}}".to_owned(),
            "TCP needs tokens",
        ),
        (
            "listen: {plugin: {address: '0.0.0.0:1'}}".to_owned(),
            "needs TLS",
        ),
        (
            "listen: {admin: {address: '127.0.0.1:1', tokens: [hunter2]}}".to_owned(),
            "a token and its profiles",
        ),
        (
            format!("listen: {{plugin: {{address: '127.0.0.1:1', {tls_without_key}}}}}"),
            "no private key",
        ),
        (remote("address: 'scanner.invalid:1'"), "use `https://`"),
        (
            remote("token: hunter2, env: {A: b}"),
            "only a plugin that the broker launches",
        ),
        (
            OPEN.replace("builtin: jsonl", reused_token),
            "the same token",
        ),
    ];
    for (config, wanted) in cases {
        let printed = Broker::configured(&config).fails(&["check"]);
        assert!(
            printed.contains(wanted) && !printed.contains("hunter2"),
            "{printed}"
        );
    }
}
