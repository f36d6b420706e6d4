//! Connects to the broker, and puts each call to the guard.

mod guard;

#[allow(dead_code, clippy::large_enum_variant)]
mod v1 {
    tonic::include_proto!("hookwire.v1");
}

use std::{env, error::Error};

use tokio_stream::wrappers::ReceiverStream;
use v1::{Delivery, Hello, Outcome, PluginFrame, broker_frame, plugin_frame::Frame};

fn judge(delivery: Delivery) -> (Outcome, String) {
    let event = delivery.event.unwrap_or_default();
    if event.hook != "pre_tool_call" || !delivery.call.is_some_and(|call| call.may_block) {
        return (Outcome::Allow, String::new());
    }
    let args = serde_json::from_slice(event.payload.get("args").map_or(&[], Vec::as_slice));
    match args
        .map_err(Into::into)
        .and_then(|args| guard::objection(&event.tool, &args))
    {
        Ok(None) => (Outcome::Allow, String::new()),
        Ok(Some(message)) => (Outcome::Block, message),
        Err(error) => (Outcome::Error, error.to_string()),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = env::var("HOOKWIRE_ADDRESS").map_err(|_| "list this plugin in hookwire.yaml")?;
    let target = if address.starts_with("unix:") {
        address
    } else {
        format!("http://{address}")
    };
    let mut client = v1::plugin_service_client::PluginServiceClient::connect(target).await?;

    let (outbound, frames) = tokio::sync::mpsc::channel(16);
    let send = async |frame| outbound.send(PluginFrame { frame: Some(frame) }).await;
    send(Frame::Hello(Hello::default())).await?;
    let mut request = tonic::Request::new(ReceiverStream::new(frames));
    request.metadata_mut().insert(
        "authorization",
        format!("Bearer {}", env::var("HOOKWIRE_TOKEN")?).parse()?,
    );

    let mut inbound = client.attach(request).await?.into_inner();
    while let Some(frame) = inbound.message().await? {
        if let Some(broker_frame::Frame::Delivery(delivery)) = frame.frame {
            let (delivery_id, (outcome, message)) = (delivery.id, judge(delivery));
            let reply = v1::Reply {
                delivery_id,
                outcome: outcome.into(),
                message,
                ..Default::default()
            };
            send(Frame::Reply(reply)).await?;
        }
    }
    Ok(())
}
