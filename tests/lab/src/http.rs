//! A small HTTP/1.1 server on loopback: a thread for each connection, keep-alive, and replies that can be withheld.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) struct HttpRequest {
    pub method: String,
    /// The path and query, exactly as they arrived.
    pub target: String,
    headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl HttpRequest {
    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }
}

pub(crate) struct Response {
    pub status: u16,
    headers: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

impl Response {
    pub fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: vec![("Content-Type", content_type.into())], body: body.into() }
    }

    pub fn with_header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

/// Accepts connections until it is dropped.
pub(crate) struct Server {
    pub port: u16,
    stopped: Arc<AtomicBool>,
}

impl Server {
    /// When `handler` returns `None`, the client hears nothing for as long as it cares to wait.
    pub fn start(handler: impl Fn(&HttpRequest) -> Option<Response> + Clone + Send + 'static) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let server = Self { port: listener.local_addr()?.port(), stopped: Arc::default() };
        let stopped = server.stopped.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let handler = handler.clone();
                // An error means that the client left or does not speak HTTP. Closing is the answer to both.
                std::thread::spawn(move || converse(&stream, handler));
            }
        });
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the accepting thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn converse(mut stream: &TcpStream, handler: impl Fn(&HttpRequest) -> Option<Response>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut request = read_head(&mut reader)?;
        if request.header("transfer-encoding").is_some() {
            // S3 refuses a chunked upload in the same way.
            return stream.write_all(b"HTTP/1.1 501 Not Implemented\r\nConnection: close\r\n\r\n");
        }
        if request.header("expect").is_some() {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let length = request.header("content-length").unwrap_or("0").parse().map_err(io::Error::other)?;
        reader.by_ref().take(length).read_to_end(&mut request.body)?;

        let Some(response) = handler(&request) else {
            return io::copy(&mut reader, &mut io::sink()).map(drop);
        };
        let mut bytes = format!("HTTP/1.1 {} \r\nContent-Length: {}\r\n", response.status, response.body.len());
        bytes.extend(response.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let body = if request.method == "HEAD" { &[][..] } else { &response.body };
        stream.write_all(&[bytes.as_bytes(), b"\r\n", body].concat())?;
        if request.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close")) {
            return Ok(());
        }
    }
}

fn read_head(reader: &mut impl BufRead) -> io::Result<HttpRequest> {
    let mut lines = reader.lines();
    let mut next = || lines.next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
    let first = next()?;
    let [method, target, _version] = first.split(' ').collect::<Vec<_>>()[..] else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    // A client that takes this server for a proxy sends the whole URL.
    let target = target.strip_prefix("http://").and_then(|rest| Some(&rest[rest.find('/')?..])).unwrap_or(target);
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = next()?.split_once(':') {
        headers.insert(name.to_ascii_lowercase(), value.trim().to_owned());
    }
    Ok(HttpRequest { method: method.into(), target: target.into(), headers, body: Vec::new() })
}
