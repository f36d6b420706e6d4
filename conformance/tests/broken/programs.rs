//! Programs with one fault each. `broken SUITE GROUP` should fail that group of cases, and no
//! other.

mod raw;
#[allow(dead_code)]
#[path = "../../examples/scripted_gateway.rs"]
mod scripted_gateway;
#[allow(dead_code)]
#[path = "../../examples/scripted_plugin.rs"]
mod scripted_plugin;

use std::{
    process::ExitCode,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use hookwire_sdk::{
    Answer, Event, Plugin, Result, Retry,
    proto::v1::{Decision, Verdict},
};
use scripted_plugin::{follow, run_tool, with_tool};
use serde_json::Value;
use tokio::sync::RwLock;

fn script(event: &Event, key: &str) -> Option<Value> {
    event.field::<Value>("script").ok()??.get(key).cloned()
}

/// The scripted plugin, with the fault that the group `fault` should find.
fn sdk(fault: &str) -> Plugin {
    static WELCOMES: AtomicUsize = AtomicUsize::new(0);
    static ONE_LOCK: RwLock<()> = RwLock::const_new(());
    let plugin = scripted_plugin::plugin();
    match fault {
        "verdicts" => plugin.decide("*", async |event| match script(&event, "ask") {
            Some(_) => Ok(Answer::block("No.")),
            None => follow(event).await,
        }),
        "values" => plugin.decide("*", async |event| {
            let answer = follow(event).await?;
            // Parsing the value and writing it again rounds its large numbers.
            match answer.value::<Value>()? {
                Some(rounded) => Answer::replace(&rounded),
                None => Ok(answer),
            }
        }),
        "concurrency" => plugin.decide("*", async |event| {
            let _alone = ONE_LOCK.write().await;
            follow(event).await
        }),
        "lanes" => plugin
            .decide("*", async |event| {
                drop(ONE_LOCK.read().await);
                follow(event).await
            })
            .observe("*", async |event| {
                let _alone = ONE_LOCK.write().await;
                follow(event).await.map(drop)
            }),
        "invocations" => with_tool(async |event| match script(&event, "fail") {
            Some(_) => Ok(String::new()),
            None => run_tool(event).await,
        }),
        "callbacks" => with_tool(async |event| match script(&event, "dispatch") {
            Some(_) => Ok(run_tool(event).await.unwrap_or_default()),
            None => run_tool(event).await,
        }),
        "retries" => plugin.observe("*", async |event| match follow(event).await {
            Err(error) if !error.is::<Retry>() => Err(error),
            _ => Ok(()),
        }),
        // Each lane's first welcome has no settings, so a fourth one without them is a reconnect.
        "resume" => plugin.on_profile(|profile| {
            if profile
                .config::<Value>()
                .is_ok_and(|config| config["word"].is_null())
                && WELCOMES.fetch_add(1, Ordering::Relaxed) == 3
            {
                std::process::exit(0);
            }
        }),
        _ => plugin.decide("*", async |event| match script(&event, "fail") {
            Some(_) => Ok(Answer::allow()),
            None => follow(event).await,
        }),
    }
}

/// Runs the scripted gateway, with the fault that the group `fault` should find.
#[tokio::main]
async fn gateway(fault: &str) -> Result<()> {
    let gateway = scripted_gateway::serve(async |gateway, mut event, payload| match fault {
        "buffering" if event.hook == "post_tool_call" && !gateway.is_live() => Decision::allow(),
        "plans" if gateway.plan().is_none() => Decision::allow(),
        "settled" => {
            let decision = gateway.decide(&mut event, payload).await;
            gateway.emit(event, payload);
            decision
        }
        _ => match (fault, gateway.fire(event, payload).await) {
            ("deciding", decision) if decision.verdict() == Verdict::Ask => Decision::allow(),
            ("budgets", decision)
                if decision
                    .steps
                    .iter()
                    .any(|step| step.failure == "broker_timeout") =>
            {
                Decision::allow()
            }
            (_, decision) => decision,
        },
    });
    let gateway = gateway.await?;
    if fault != "close" {
        gateway.close(Duration::from_secs(5)).await;
    }
    Ok(())
}

fn main() -> Result<ExitCode> {
    let [_, suite, fault] = <[String; 3]>::try_from(std::env::args().collect::<Vec<_>>())
        .map_err(|_| "usage: SUITE GROUP")?;
    match suite.as_str() {
        "Sdk" => return Ok(sdk(&fault).run()),
        "Gateway" => gateway(&fault)?,
        _ => raw::serve(&fault)?,
    }
    Ok(ExitCode::SUCCESS)
}
