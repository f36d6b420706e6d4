//! A plugin on the bare stubs, for the faults that the SDK would prevent.

use std::time::Duration;

use hookwire_sdk::{
    Connection, Result,
    proto::v1::{
        Hello, Outcome, PluginFrame, Reply, broker_frame::Frame, plugin_frame,
        plugin_service_client::PluginServiceClient,
    },
};
use tokio_stream::wrappers::ReceiverStream;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve(fault: &str) -> Result<()> {
    let (outbound, frames) = tokio::sync::mpsc::channel(64);
    let send = async move |frame| drop(outbound.send(PluginFrame { frame: Some(frame) }).await);
    let max_frame_bytes = if fault == "payloads" { 8 << 20 } else { 0 };
    send(match fault {
        "handshake" => plugin_frame::Frame::Reply(Reply::default()),
        _ => plugin_frame::Frame::Hello(Hello {
            max_frame_bytes,
            // With the fault `following`, the plugin names the feature and never reads that field.
            features: Vec::from_iter((fault == "following").then(|| "batches".to_owned())),
            max_in_flight: if fault == "following" { 8 } else { 0 },
            ..Hello::default()
        }),
    })
    .await;
    let channel = Connection::from_variables("HOOKWIRE")?
        .ok_or("no address")?
        .dial()
        .await?;
    let mut inbound = PluginServiceClient::new(channel)
        .attach(ReceiverStream::new(frames))
        .await?
        .into_inner();
    while let Some(frame) = inbound.message().await? {
        let delivery = match (fault, frame.frame) {
            (_, Some(Frame::Delivery(delivery))) => delivery,
            ("unknown", None) | ("cancel", Some(Frame::Cancel(_))) => {
                return Err("a frame was not expected".into());
            }
            ("drain", Some(Frame::Drain(_))) => return Ok(()),
            _ => continue,
        };
        let event = delivery.event.unwrap_or_default();
        if fault == "ids" && event.session_id.is_empty() {
            return Err("there is no session".into());
        }
        let outcome = if fault == "powers" && event.tool == "terminal" {
            Outcome::Block
        } else if fault == "handlers" {
            Outcome::Error
        } else {
            Outcome::Allow
        };
        let reply = plugin_frame::Frame::Reply(Reply {
            delivery_id: delivery.id,
            outcome: outcome.into(),
            ..Reply::default()
        });
        if fault == "replies" && delivery.call.is_none() && event.id.contains("/replies/") {
            send(reply.clone()).await;
        }
        // With the fault `drain`, the reply is still on its way when the drain comes.
        let delay = Duration::from_millis(if fault == "drain" { 300 } else { 0 });
        let send = send.clone();
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            send(reply).await;
        });
    }
    if fault == "close" {
        std::future::pending().await
    } else {
        Ok(())
    }
}
