package controlplane

import "github.com/skewsafe/skewsafe/internal/tools/harness"

// Tests import only this package, so it passes on what they need of internal/tools/harness, which documents each name.

type (
	// T is the part of testing.TB that the harness uses.
	T = harness.T
	// Process is one run of a child process.
	Process = harness.Process
	// CA is a certificate authority.
	CA = harness.CA
	// KeyPair is a certificate and its key.
	KeyPair = harness.KeyPair
	// Response is a whole HTTP response.
	Response = harness.Response
)

// Constants of the harness.
const (
	Timeout        = harness.Timeout
	FrontProxyUser = harness.FrontProxyUser
)

// Functions of the harness.
var (
	Binary          = harness.Binary
	Command         = harness.Command
	Do              = harness.Do
	Eventually      = harness.Eventually
	FreePort        = harness.FreePort
	Get             = harness.Get
	Minors          = harness.Minors
	Must            = harness.Must
	NewCA           = harness.NewCA
	Run             = harness.Run
	StartProcess    = harness.StartProcess
	TempDir         = harness.TempDir
	WithCert        = harness.WithCert
	WriteKubeconfig = harness.WriteKubeconfig

	decode   = harness.Decode
	getOK    = harness.GetOK
	loopback = harness.Loopback
)
