//! The trial service: what the guards in force would say of an event, and which rules they have.

use hookwire_core::{access::OUT_OF_SCOPE, program::Program};
use hookwire_proto::{
    canonical::EncodedEvent,
    v1::{
        ExplainRequest, ExplainResponse, PoliciesRequest, PoliciesResponse, Policy,
        trial_service_server::TrialService,
    },
};
use tonic::{Request, Response, Status};

use super::{admin::Admin, deciding::unknown_hook};
use crate::decision;

#[tonic::async_trait]
impl TrialService for Admin {
    async fn explain(
        &self,
        request: Request<ExplainRequest>,
    ) -> Result<Response<ExplainResponse>, Status> {
        let scope = self.scope(&request)?;
        let mut event = request.into_inner().event.unwrap_or_default();
        if !scope.includes(&event.profile) {
            return Err(Status::permission_denied(OUT_OF_SCOPE));
        }
        event.take_own_ids();
        let mut event = EncodedEvent::from(&event);

        let deployment = self.0.deployment();
        let Some(decided) = decision::dry_run(&deployment, &mut event, true).await else {
            return Err(unknown_hook(&deployment, &event));
        };
        Ok(Response::new(ExplainResponse {
            decision: Some(decided.0.clone()),
            explanation: decision::explain(&deployment, &scope, &event, &[decided]),
        }))
    }

    async fn policies(
        &self,
        request: Request<PoliciesRequest>,
    ) -> Result<Response<PoliciesResponse>, Status> {
        let profile = &request.get_ref().profile;
        if !self.scope(&request)?.includes(profile) {
            return Err(Status::permission_denied(OUT_OF_SCOPE));
        }
        let config = &self.0.deployment().config;
        let placeholders = config.placeholders(profile);
        let plugins = config.routing.plugins_of(profile).iter();
        // A rule may have a secret from a variable.
        let redactor = config.redactors.of(profile);
        let masked = |json: String| redactor.field("config", json.as_bytes()).unwrap_or(json);
        let policies = plugins
            .filter(|plugin| matches!(plugin.program, Program::Builtin("policy")))
            .map(|plugin| Policy {
                plugin: plugin.name.clone(),
                config: masked(placeholders.json(&plugin.config).to_string()),
                hookwire_home: config.folder.display().to_string(),
                host_home: config.host_home.display().to_string(),
            });
        Ok(Response::new(PoliciesResponse {
            policies: policies.collect(),
        }))
    }
}
