/* Error codes. Calls return them negated; error entries hold them positive. See fi_errno(3). */
#ifndef FI_ERRNO_H
#define FI_ERRNO_H

#include <errno.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_SUCCESS 0

/* Codes that are the system's own, in alphabetical order. */
#define FI_E2BIG E2BIG
#define FI_EACCES EACCES
#define FI_EADDRINUSE EADDRINUSE
#define FI_EADDRNOTAVAIL EADDRNOTAVAIL
#define FI_EAGAIN EAGAIN
#define FI_EALREADY EALREADY
#define FI_EBADF EBADF
#define FI_EBUSY EBUSY
#define FI_ECANCELED ECANCELED
#define FI_ECONNABORTED ECONNABORTED
#define FI_ECONNREFUSED ECONNREFUSED
#define FI_ECONNRESET ECONNRESET
#define FI_EFAULT EFAULT
#define FI_EHOSTDOWN EHOSTDOWN
#define FI_EHOSTUNREACH EHOSTUNREACH
#define FI_EINPROGRESS EINPROGRESS
#define FI_EINTR EINTR
#define FI_EINVAL EINVAL
#define FI_EIO EIO
#define FI_EISCONN EISCONN
#define FI_EKEYREJECTED EKEYREJECTED
#define FI_EMFILE EMFILE
#define FI_EMSGSIZE EMSGSIZE
#define FI_ENETDOWN ENETDOWN
#define FI_ENETUNREACH ENETUNREACH
#define FI_ENOBUFS ENOBUFS
#define FI_ENODATA ENODATA
#define FI_ENODEV ENODEV
#define FI_ENOENT ENOENT
#define FI_ENOMEM ENOMEM
#define FI_ENOMSG ENOMSG
#define FI_ENOPROTOOPT ENOPROTOOPT
#define FI_ENOSPC ENOSPC
#define FI_ENOSYS ENOSYS
#define FI_ENOTCONN ENOTCONN
#define FI_EOPNOTSUPP EOPNOTSUPP
#define FI_EOVERFLOW EOVERFLOW
#define FI_EPERM EPERM
#define FI_EPROTO EPROTO
#define FI_EREMOTEIO EREMOTEIO
#define FI_ESHUTDOWN ESHUTDOWN
#define FI_ETIMEDOUT ETIMEDOUT
#define FI_EWOULDBLOCK EWOULDBLOCK

/* Codes that errno has no name for start here. */
#define FI_ERRNO_OFFSET 256

enum {
    FI_EOTHER = FI_ERRNO_OFFSET, /* no better code fits */
    FI_ETOOSMALL,                /* the caller's buffer can't hold the answer */
    FI_EOPBADSTATE,              /* the object isn't ready for this call */
    FI_EAVAIL,                   /* an error entry waits to be read */
    FI_EBADFLAGS,                /* the call doesn't take these flags */
    FI_ENOEQ,                    /* an event queue must be bound first */
    FI_EDOMAIN,                  /* the objects belong to different domains */
    FI_ENOCQ,                    /* a completion queue must be bound first */
    FI_ECRC,                     /* a checksum didn't match */
    FI_ETRUNC,                   /* the message was longer than its buffer */
    FI_ENOKEY,                   /* a key is needed and there is none */
    FI_ENOAV,                    /* an address vector must be bound first */
    FI_EOVERRUN,                 /* a queue overflowed */
    FI_ENORX,                    /* the peer had no receive posted */
    FI_ENOMR,                    /* no more memory can be registered */
    FI_EFIREWALLADDR,            /* a firewall hides the peer */
    FI_ERRNO_MAX
};

/* Describes a positive code. The text is never freed. */
const char* fi_strerror(int code);

#ifdef __cplusplus
}
#endif

#endif
