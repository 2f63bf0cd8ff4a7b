package plan

// A Fault is a way in which a run of a plan can fail.
type Fault string

// These are found by the build of a release that the storage record names as safe.
const (
	CannotStart Fault = "a safe release cannot start"
	CannotRead  Fault = "a safe release cannot read"
	CannotWrite Fault = "a release cannot update or delete"
	WrongValue  Fault = "a value is lost or wrong"
	LostOwner   Fault = "a field owner is lost"
)

// These keep the library from passing by refusing everything, or by calling no older release safe.
const (
	NeedlessRefusal Fault = "a write or a start is refused for no reason"
	LostRollback    Fault = "a rollback is given up for no reason"
	Stuck           Fault = "the fleet does not settle"
)

// These break a rule that no stored object shows.
const (
	FalseNotFound Fault = "a replica answers 404 for what another serves"
	NotRefused    Fault = "an unsafe build is accepted"
)
