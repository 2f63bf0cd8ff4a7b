package coordinator

import (
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// IsFull reports whether etcd refused a write because it has reached its quota.
func IsFull(err error) bool { return errors.Is(err, rpctypes.ErrNoSpace) }

// IsTooLarge reports whether a value exceeded the limit of etcd, or that of gRPC.
func IsTooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrRequestTooLarge) || status.Code(err) == codes.ResourceExhausted
}

// codeOf returns the gRPC code of an error from the etcd client, which replaces the errors that it recognizes.
func codeOf(err error) codes.Code {
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return known.Code()
	}
	return status.Code(err)
}

// tooLargeError is returned to the client as a 413, whereas etcd's error would be a 500. It keeps that error's code and
// text, because upstream's handlers match them to retry the write without managedFields.
type tooLargeError struct{ size int }

func (tooLargeError) Error() string { return rpctypes.ErrRequestTooLarge.Error() }

func (tooLargeError) Code() codes.Code { return codeOf(rpctypes.ErrRequestTooLarge) }

func (e tooLargeError) Status() metav1.Status {
	message := fmt.Sprintf("%v: etcd does not accept an object of %d bytes. Make it smaller", e, e.size)
	return apierrors.NewRequestEntityTooLargeError(message).Status()
}
