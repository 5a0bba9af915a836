//! The errors of AWS's services.

use bytes::Bytes;
use http::Response;
use serde::Deserialize;
use sluice_net::{Failure, is_passing, unexpected};

/// The codes that AWS's SDKs retry, whatever the status. DynamoDB and KMS throttle with a 400.
const PASSING_CODES: [&str; 12] = [
    "IDPCommunicationError",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestTimeout",
    "RequestTimeoutException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
    "TransactionInProgressException",
];

pub(super) fn is_worth_repeating(response: &Response<Bytes>) -> bool {
    let has_passing_code = || {
        let code = ServiceError::of(response).error_type;
        code.is_some_and(|code| PASSING_CODES.contains(&&*code))
    };
    is_passing(response.status()) || (response.status() == 400 && has_passing_code())
}

/// A response with an error status.
#[derive(Debug)]
pub struct ServiceError {
    /// The name of the exception, if the response's body has one.
    error_type: Option<String>,
    message: String,
}

#[derive(Deserialize)]
struct ErrorBody {
    #[serde(rename = "__type")]
    error_type: String,
}

impl ServiceError {
    pub(super) fn of(response: &Response<Bytes>) -> Self {
        let body = serde_json::from_slice::<ErrorBody>(response.body()).ok();
        let in_xml = || {
            let (_, rest) = str::from_utf8(response.body()).ok()?.split_once("<Code>")?;
            Some(rest.split_once('<')?.0.to_owned())
        };
        Self {
            error_type: body
                .map(|body| exception_name(&body.error_type).to_owned())
                .or_else(in_xml),
            message: unexpected(response).to_string(),
        }
    }

    /// Whether `failure` is a service's response with the exception `name`.
    pub fn has_type(failure: &Failure, name: &str) -> bool {
        failure
            .downcast_ref::<Self>()
            .is_some_and(|error| error.error_type.as_deref() == Some(name))
    }
}

/// A `__type` may have a namespace and `#` before the name, and `:` and more text after it.
fn exception_name(error_type: &str) -> &str {
    let qualified = error_type.split_once(':').map_or(error_type, |(before, _)| before);
    qualified.rsplit_once('#').map_or(qualified, |(_, name)| name)
}

impl std::fmt::Display for ServiceError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ServiceError {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_told_by_its_type_and_not_by_its_message() {
        for (body, expected) in [
            (r#"{"__type": "com.amazonaws.dynamodb.v20120810#Wanted"}"#, true),
            (r#"{"__type": "Wanted"}"#, true),
            (r#"{"__type": "namespace#Wanted:http://example.test/#part"}"#, true),
            (r#"{"__type": "namespace#Other", "message": "no table named Wanted"}"#, false),
            ("<Error><Code>Wanted</Code></Error>", true),
            ("Wanted", false),
        ] {
            let response = Response::builder().status(400).body(Bytes::from(body)).unwrap();
            let failure: Failure = Box::new(ServiceError::of(&response));
            assert_eq!(ServiceError::has_type(&failure, "Wanted"), expected, "{body}");
            assert!(failure.to_string().contains(body));
        }
    }
}
