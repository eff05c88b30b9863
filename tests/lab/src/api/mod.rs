//! The cloud on the wire: recognises a request, logs it, applies faults, checks credentials, and answers.

mod access;
mod auth;
mod cloudformation;
mod ec2;
mod imds;
mod kms;
mod launch;
mod s3;
mod sigv4;
mod wire;

use std::collections::BTreeMap;

use crate::cloud::faults::{Auth, Fault, Request};
use crate::cloud::stacks::HANDLE_BUCKET;
use crate::cloud::{Cloud, Refusal};
use crate::http::{HttpRequest, Response, Server};

#[derive(Clone, Copy)]
pub(crate) enum Endpoint {
    Imds,
    /// Every other service, since `AWS_ENDPOINT_URL` sends them all to one place.
    Aws,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Service {
    Imds,
    Ec2,
    Kms,
    CloudFormation,
    S3,
    /// A plain web server.
    Http,
}

impl Service {
    /// As in IAM actions and signature scopes.
    fn name(self) -> &'static str {
        match self {
            Self::Imds => "imds",
            Self::Ec2 => "ec2",
            Self::Kms => "kms",
            Self::CloudFormation => "cloudformation",
            Self::S3 => "s3",
            Self::Http => "http",
        }
    }
}

type Params = BTreeMap<String, String>;
type Answer = Result<Response, Refusal>;

struct Call<'a> {
    cloud: &'a Cloud,
    /// The id of the instance that is calling.
    caller: &'a str,
    http: &'a HttpRequest,
    service: Service,
    action: String,
    params: Params,
    auth: Auth,
    fault: Option<Fault>,
}

impl Call<'_> {
    fn param(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str, Refusal> {
        let code = match self.service {
            Service::Ec2 => "MissingParameter",
            Service::Kms => "ValidationException",
            _ => "ValidationError",
        };
        let value = self.param(name).filter(|value| !value.is_empty());
        value.ok_or_else(|| Refusal::new(400, code, format!("The request must contain the parameter {name}")))
    }

    fn unknown_action(&self) -> Refusal {
        let code = if self.service == Service::Kms { "UnknownOperationException" } else { "InvalidAction" };
        Refusal::new(400, code, format!("The action {} is not valid for this web service.", self.action))
    }

    fn answer(&self) -> Answer {
        match self.service {
            Service::Imds => imds::answer(self),
            Service::Ec2 => ec2::answer(self),
            Service::Kms => kms::answer(self),
            Service::CloudFormation => cloudformation::answer(self),
            Service::S3 if self.action == "Handle" => cloudformation::put_to_handle(self),
            Service::S3 => s3::answer(self),
            Service::Http => s3::download(self),
        }
    }
}

/// Starts one of an instance's two servers.
pub(crate) fn serve(cloud: &Cloud, instance: &str, endpoint: Endpoint) -> std::io::Result<Server> {
    let (cloud, instance) = (cloud.downgrade(), instance.to_owned());
    Server::start(move |http| handle(&cloud.upgrade()?, &instance, endpoint, http))
}

fn handle(cloud: &Cloud, caller: &str, endpoint: Endpoint, http: &HttpRequest) -> Option<Response> {
    let auth = auth::presented(http);
    let (service, action, params) = match endpoint {
        Endpoint::Imds => (Service::Imds, imds::action(http), Params::new()),
        Endpoint::Aws => recognise(cloud, http, auth),
    };
    let (entry, fault) = {
        let mut state = cloud.state();
        let (instance, service) = (caller.into(), service.name());
        state.log.push(Request { instance, service, action: action.clone(), params: params.clone(), status: 0, auth });
        (state.log.len() - 1, state.take_fault(&action))
    };
    let call = Call { cloud, caller, http, service, action, params, auth, fault };
    let answer = match fault {
        Some(Fault::Hang) => return None,
        Some(Fault::HangAfterEffect) => return call.answer().ok().and(None),
        Some(Fault::Error { status, code, message }) => Err(Refusal::new(status, code, message)),
        Some(Fault::ErrorAfterEffect { status, code, message }) => {
            call.answer().and(Err(Refusal::new(status, code, message)))
        }
        _ => call.answer(),
    };
    let response = answer.unwrap_or_else(|refusal| wire::error(&call, &refusal));
    cloud.state().log[entry].status = response.status;
    Some(response)
}

/// Tells the service from the request's form and not from its signature, so that a wrong scope is caught.
fn recognise(cloud: &Cloud, http: &HttpRequest, auth: Auth) -> (Service, String, Params) {
    if http.path().starts_with(HANDLE_BUCKET) {
        (Service::S3, "Handle".into(), wire::json_params(&http.body))
    } else if let Some(target) = http.header("x-amz-target") {
        (Service::Kms, target.trim_start_matches("TrentService.").into(), wire::json_params(&http.body))
    } else if http.path() == "/" {
        let form = if http.method == "POST" { &http.body } else { http.query().as_bytes() };
        let mut params: Params = form_urlencoded::parse(form).into_owned().collect();
        let is_cloudformation = params.get("Version").is_some_and(|version| version == cloudformation::VERSION);
        let service = if is_cloudformation { Service::CloudFormation } else { Service::Ec2 };
        (service, params.remove("Action").unwrap_or_default(), params)
    } else {
        let (action, params) = s3::recognise(http);
        if auth == Auth::SigV4 || cloud.state().buckets.contains_key(&params["Bucket"]) {
            (Service::S3, action, params)
        } else {
            (Service::Http, "Download".into(), Params::from([("Path".into(), wire::unescape(http.path()))]))
        }
    }
}
