//! The download, against a hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{fs, thread};

use gpumemprof_hub::Hub;

const REDIRECT: &str =
    "302 Found\r\nX-Repo-Commit: c0ffee\r\nLocation: /blob\r\nContent-Length: 0\r\n\r\n";
const WHOLE: &str = "200 OK\r\nContent-Length: 7\r\n\r\nweights";
const CUT_OFF: &str = "200 OK\r\nContent-Length: 7\r\n\r\nwei";

/// A hub that gives these answers, one to each request, and then stops listening.
fn hub(cache: &Path, answers: &'static [&str]) -> Hub {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    thread::spawn(move || {
        for answer in answers {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream)
                .lines()
                .find(|line| line.as_ref().unwrap().is_empty());
            let answer = answer.replacen("\r\n", "\r\nConnection: close\r\n", 1);
            stream
                .write_all(format!("HTTP/1.1 {answer}").as_bytes())
                .unwrap();
        }
    });
    Hub::new(&endpoint, cache)
}

#[test]
fn a_download_fills_the_standard_cache_and_is_not_repeated() {
    let cache = tempfile::tempdir().unwrap();
    let hub = hub(cache.path(), &[REDIRECT, REDIRECT, WHOLE]);
    let repository = cache.path().join("models--maker--model");
    for _ in 0..2 {
        let folder = hub.fetch("maker/model", &["file"]).unwrap();
        assert_eq!(folder, repository.join("snapshots/c0ffee"));
        assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), "weights");
    }
    assert_eq!(
        fs::read_to_string(repository.join("refs/main")).unwrap(),
        "c0ffee"
    );
}

#[test]
fn a_cut_off_download_is_not_kept() {
    let cache = tempfile::tempdir().unwrap();
    let hub = hub(cache.path(), &[REDIRECT, CUT_OFF, REDIRECT, WHOLE]);
    let error = hub.fetch("maker/model", &["file"]).unwrap_err();
    assert!(format!("{error:#}").contains("fetching file"), "{error:#}");
    let folder = hub.fetch("maker/model", &["file"]).unwrap();
    assert_eq!(fs::read_to_string(folder.join("file")).unwrap(), "weights");
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn a_server_that_answers_is_not_called_unreachable() {
    let cache = tempfile::tempdir().unwrap();
    let answers = &[
        "404 Not Found\r\n\r\n",
        "200 OK\r\n\r\n",
        "200 OK\r\nX-Repo-Commit: ../elsewhere\r\n\r\n",
    ];
    let hub = hub(cache.path(), answers);
    for cause in ["404", "names no commit", "names no commit"] {
        let error = format!("{:#}", hub.fetch("maker/model", &["file"]).unwrap_err());
        assert!(
            error.starts_with("cannot download") && error.contains(cause),
            "{error}"
        );
    }
}
