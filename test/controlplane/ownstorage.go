package controlplane

// Servers with their own storage, for Build and for ServerOptions with NoEtcd.
const (
	// OwnStorageExample keeps the API's rules.
	OwnStorageExample = "./examples/own-storage"
	// MemoryAPIServer has the three faults that pkg/clientcompat prevents, unless it is given --clientcompat.
	MemoryAPIServer = "./test/cmd/memory-apiserver"
)

// StartOwnStorageExample starts examples/own-storage under its own RBAC, and registers v1.notes.example.com.
func (h *Host) StartOwnStorageExample(t T) *Server {
	t.Helper()
	h.ApplyFiles(t, "examples/own-storage/rbac.yaml")
	options := ServerOptions{Program: OwnStorageExample, ServiceAccount: "notes/apiserver", NoEtcd: true}
	server := h.StartServer(t, options)
	h.Register(t, server, "v1.notes.example.com")
	return server
}
