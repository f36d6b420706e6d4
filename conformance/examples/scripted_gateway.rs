//! The scripted gateway, on the Rust SDK.

use std::time::Duration;

use hookwire_sdk::{
    Gateway, Home, Result, event_file,
    proto::{
        Payload,
        v1::{Decision, Event},
    },
};
use serde_json::{Value, json};

/// Passes each line of standard input to `fire`, and prints the decision.
pub(crate) async fn serve(
    fire: impl AsyncFn(&Gateway, Event, &Payload) -> Decision,
) -> Result<Gateway> {
    let gateway = Gateway::builder(Home::from_env()?).connect().await;
    println!("ready");
    for line in std::io::stdin().lines() {
        let mut event = event_file::read_line(line?.as_bytes())?.ok_or("a line has no event")?;
        let payload = std::mem::take(&mut event.payload);
        let decision = fire(&gateway, event, &payload).await;
        let value: Option<Value> = match &decision.value {
            Some(text) => Some(serde_json::from_slice(text)?),
            None => None,
        };
        println!(
            "{}",
            json!({"verdict": decision.verdict().name(), "cause": decision.cause, "value": value})
        );
    }
    Ok(gateway)
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    serve(Gateway::fire)
        .await?
        .close(Duration::from_secs(5))
        .await;
    Ok(())
}
