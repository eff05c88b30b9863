//! The VPC: a learning Ethernet switch, whose ports are QEMU's `dgram` sockets on loopback.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

pub(crate) struct Switch {
    socket: UdpSocket,
    pub address: SocketAddr,
}

impl Switch {
    pub fn start() -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let switch = Self { address: socket.local_addr()?, socket: socket.try_clone()? };
        std::thread::spawn(move || forward(&socket));
        Ok(switch)
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        // A datagram too short to be a frame ends the thread.
        let _ = self.socket.send_to(&[], self.address);
    }
}

/// A guest is known from its first frame, which IPv6 sends as soon as the link is up.
fn forward(socket: &UdpSocket) {
    let mut ports: HashMap<Vec<u8>, SocketAddr> = HashMap::new();
    let mut buffer = vec![0; 65536];
    while let Ok((length @ 12.., sender)) = socket.recv_from(&mut buffer) {
        let frame = &buffer[..length];
        ports.insert(frame[6..12].to_vec(), sender);
        let known = ports.get(&frame[..6]);
        for port in ports.values().filter(|port| **port != sender && known.is_none_or(|known| known == *port)) {
            // Ethernet may lose frames.
            let _ = socket.send_to(frame, port);
        }
    }
}
