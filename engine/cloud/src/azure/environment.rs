//! The addresses of one of Azure's clouds.

use bytes::Bytes;
use http::Request;
use serde_json::Value;
use sluice_net::{Failure, Web, explain, succeeded};

use crate::{BlockSettings, Result};

pub struct Environment {
    pub authority: String,
    pub resource_manager: String,
    /// What a token for the resource manager is made out to.
    pub audience: String,
    pub storage_suffix: String,
    /// What an identity token from another issuer is made out to.
    pub federation_audience: &'static str,
}

const FEDERATION_AUDIENCE: &str = "api://AzureADTokenExchange";

impl Environment {
    pub fn read(settings: &mut BlockSettings, web: &Web) -> Result<Self> {
        let name = settings.text("environment", &["ARM_ENVIRONMENT"])?;
        if let Some(host) = settings.text("metadata_host", &["ARM_METADATA_HOST"])? {
            return Self::ask(&host, web).map_err(|why| {
                settings.invalid(format!("The metadata_host {host} fails: {}.", explain(&*why)))
            });
        }
        let (authority, resource_manager, storage_suffix, federation_audience) = match name
            .as_deref()
            .unwrap_or("public")
        {
            "public" | "global" | "canary" => {
                ("microsoftonline.com", "azure.com", "core.windows.net", FEDERATION_AUDIENCE)
            }
            "usgovernment" | "usgovernmentl4" | "usgovernmentl5" | "dod" => (
                "microsoftonline.us",
                "usgovcloudapi.net",
                "core.usgovcloudapi.net",
                "api://AzureADTokenExchangeUSGov",
            ),
            "china" => (
                "chinacloudapi.cn",
                "chinacloudapi.cn",
                "core.chinacloudapi.cn",
                "api://AzureADTokenExchangeChina",
            ),
            _ => return Err(settings.invalid("environment must be public, usgovernment or china.")),
        };
        Ok(Self {
            authority: format!("https://login.{authority}"),
            resource_manager: format!("https://management.{resource_manager}"),
            audience: format!("https://management.{storage_suffix}/"),
            storage_suffix: storage_suffix.to_owned(),
            federation_audience,
        })
    }

    fn ask(host: &str, web: &Web) -> std::result::Result<Self, Failure> {
        let url = format!("https://{host}/metadata/endpoints?api-version=2023-11-01");
        let answer = succeeded(web.send(&Request::get(url).body(Bytes::new())?)?)?;
        let answer: Value = serde_json::from_slice(&answer)?;
        let text = |pointer: &str| {
            let text = answer.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
            text.ok_or_else(|| format!("its answer has no {pointer}"))
        };
        Ok(Self {
            authority: text("/authentication/loginEndpoint")?,
            resource_manager: text("/resourceManager")?.trim_end_matches('/').to_owned(),
            audience: text("/authentication/audiences/0")?,
            storage_suffix: text("/suffixes/storage")?,
            federation_audience: FEDERATION_AUDIENCE,
        })
    }
}
