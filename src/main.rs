fn main() -> std::process::ExitCode {
    pcboot::main()
}
