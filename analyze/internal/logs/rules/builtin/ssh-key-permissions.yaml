id: ssh-key-permissions
summary: SSH ignores a key file because of its owner or mode
signs:
  - says: the server ignores authorized_keys
    any:
      - bad ownership or modes for
      - Ignored authorized keys
      - Could not open * authorized keys * Permission denied
    unless: [chroot]
  - says: the client refuses its own file
    any:
      - UNPROTECTED PRIVATE KEY FILE
      - Permissions * for * are too open
      - Load key * bad permissions
      - Load key * Permission denied
      - Bad owner or permissions on
      - Bad permissions Try removing permissions for user
      - bad permissions ignore key
      - It is required that your private key files are NOT accessible by others
      - Identity file * not accessible Permission denied
facts:
  - spares: true
    within: 5m
    says: the password login worked
    any:
      - Authentication password successful
      - Accepted password for
      - Authentication succeeded password
      - Authenticated to * using password
explains: [login-failed, server-unreachable, profiler-unreachable, profiler-port-missing]
advice:
  all: >-
    As the user who logs in, run `chmod go-w ~; chmod 700 ~/.ssh; chmod 600 ~/.ssh/authorized_keys`, and `chmod 600` on
    the private key. That user must own them all, which a directory mounted into a container often breaks.
examples:
  - "Mar  2 09:00:00 gpu7 sshd[41]: Authentication refused: bad ownership or modes for directory /home/ops"
  - "Permissions 0644 for '/home/ops/.ssh/id_ed25519' are too open."
  - |
    Mar  2 03:00:00 gpu7 sshd[9]: Accepted password for guest from 198.51.100.8 port 40000 ssh2
    Mar  2 09:00:00 gpu7 sshd[41]: Authentication refused: bad ownership or modes for directory /home/ops
not_examples:
  - "ops@gpu7: Permission denied (publickey)."
  - |
    Mar  2 09:00:00 gpu7 sshd[41]: Authentication refused: bad ownership or modes for directory /home/ops
    Mar  2 09:00:03 gpu7 sshd[41]: Accepted password for ops from 198.51.100.7 port 40000 ssh2
