//! The real exporter's text, scraped on loopback by a real Prometheus.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use gpumemprof::{Metrics, Profiler};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::Value;

gpumemprof::install!();

const NAMES: [&str; 6] = [
    "batch_7",
    "say \"hi\"",
    "two\nlines",
    "a\\\"",
    "a\"",
    "模型",
];

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn serve(text: String) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let _ = write!(
                stream,
                "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n{text}"
            );
        }
    });
    address
}

fn query(address: SocketAddr, metric: &str) -> Option<Vec<Value>> {
    let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET /api/v1/query?query={metric} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    let body: Value = serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()?;
    body["data"]["result"]
        .as_array()
        .filter(|found| !found.is_empty())
        .cloned()
}

#[test]
fn prometheus_stores_each_scope_apart_and_counts_on_over_a_reset() {
    let (profiler, exporter) = (
        Profiler::new(),
        PrometheusBuilder::new().install_recorder().unwrap(),
    );
    let mut metrics = Metrics::new(&profiler);
    for _ in 0..2 {
        for name in NAMES {
            let _scope = profiler.profile_context(name);
            std::hint::black_box(vec![0u8; 1 << 20]);
        }
        metrics.publish();
        profiler.reset();
    }
    metrics.publish();

    let folder = tempfile::tempdir().unwrap();
    let target = serve(exporter.render());
    let config = format!(
        "scrape_configs: [{{job_name: test, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut command = Command::new("prometheus");
    command
        .arg(format!("--web.listen-address={address}"))
        .current_dir(&folder)
        .stderr(Stdio::null());
    let _server = Server(command.spawn().unwrap());

    let attempt = |_| {
        thread::sleep(Duration::from_millis(200));
        query(address, "gpumemprof_scope_allocated_bytes_total")
    };
    let series = (0..600)
        .find_map(attempt)
        .expect("Prometheus stored nothing");
    assert!(
        series.iter().all(|series| series["value"][1] == "2097152"),
        "{series:?}"
    );
    let mut scopes: Vec<_> = series
        .iter()
        .map(|series| series["metric"]["scope"].as_str().unwrap())
        .collect();
    scopes.sort_unstable();
    assert_eq!(
        scopes,
        [
            "a\"",
            "a%5C\"",
            "batch_#",
            "say \"hi\"",
            "two%0Alines",
            "模型"
        ]
    );
}
