//! Downloads a model from Hugging Face into the cache that its other clients use.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result};
use hf_hub::Cache;
use indicatif::{ProgressBar, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(15));
/// A mirror may fetch a whole file before it sends the first byte.
const PATIENCE_FOR_DATA: Option<Duration> = Some(Duration::from_secs(300));

/// A model hub and its local cache.
pub struct Hub {
    endpoint: String,
    cache: Cache,
}

impl Hub {
    /// The hub at `endpoint`, cached in the folder `cache`.
    pub fn new(endpoint: &str, cache: &Path) -> Self {
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            cache: Cache::new(cache.to_owned()),
        }
    }

    /// The hub that `HF_ENDPOINT` names, cached under `HF_HOME`; both have the usual defaults.
    pub fn from_env() -> Self {
        let endpoint = env::var("HF_ENDPOINT");
        let endpoint = endpoint.as_deref().unwrap_or("https://huggingface.co");
        Self::new(endpoint, Cache::from_env().path())
    }

    /// The folder that holds `files` of `model`. A full cache needs no network.
    pub fn fetch(&self, model: &str, files: &[&str]) -> Result<PathBuf> {
        let cached = self.cache.model(model.to_owned());
        match cached.get("") {
            Some(folder) if files.iter().all(|name| folder.join(name).is_file()) => Ok(folder),
            _ => self.download(model, files).map_err(|error| {
                let endpoint = &self.endpoint;
                let what = if is_offline(&error) {
                    format!("cannot reach {endpoint} to download {model} (no network?)")
                } else {
                    format!("cannot download {model} from {endpoint}")
                };
                error.context(what)
            }),
        }
    }

    fn download(&self, model: &str, files: &[&str]) -> Result<PathBuf> {
        let agent = agent();
        let url = |name: &str| format!("{}/{model}/resolve/main/{name}", self.endpoint);
        let commit = commit_of(
            &agent,
            &url(files.first().context("no file was asked for")?),
        )?;
        let cached = self.cache.model(model.to_owned());
        let folder = cached.pointer_path(&commit);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        for name in files.iter().filter(|name| !folder.join(name).is_file()) {
            save(&agent, &url(name), &folder, name).with_context(|| format!("fetching {name}"))?;
        }
        cached.create_ref(&commit)?;
        Ok(folder)
    }
}

#[allow(
    deprecated,
    reason = "ring builds far faster than aws-lc, and these files are public"
)]
fn agent() -> Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .timeout_resolve(PATIENCE)
        .timeout_connect(PATIENCE)
        .timeout_per_read(PATIENCE_FOR_DATA)
        .build()
        .into()
}

/// The commit names the cache's folder. The hub gives it before redirecting to its file servers.
fn commit_of(agent: &Agent, url: &str) -> Result<String> {
    let response = agent.head(url).config().max_redirects(0).build().call()?;
    response
        .headers()
        .get("x-repo-commit")
        .and_then(|commit| commit.to_str().ok())
        .filter(|commit| !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .map(str::to_owned)
        .context("the server names no commit, so it is no model hub")
}

/// The file gets its name only once it is whole, so a broken download is never taken for a model.
fn save(agent: &Agent, url: &str, folder: &Path, name: &str) -> Result<()> {
    let body = agent.get(url).call()?.into_body();
    let style = ProgressStyle::with_template("{msg:18} [{bar:40}] {bytes}/{total_bytes} {eta}")?;
    let progress = body
        .content_length()
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style.progress_chars("=> "))
        .with_message(name.to_owned());
    if progress.is_hidden() {
        eprintln!("Downloading {name}");
    }
    let mut partial = NamedTempFile::new_in(folder)?;
    io::copy(&mut progress.wrap_read(body.into_reader()), &mut partial)?;
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap_or(folder))?;
    partial.persist(path)?;
    progress.finish();
    Ok(())
}

fn is_offline(error: &anyhow::Error) -> bool {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Timeout};
    match error.downcast_ref() {
        // A rejected certificate arrives as invalid data, from a server that was reached.
        Some(Io(error)) => error.kind() != io::ErrorKind::InvalidData,
        Some(ConnectionFailed | HostNotFound | Timeout(_)) => true,
        _ => false,
    }
}
