# An RPM of the relocatable archive, whose folder is the macro `tree`.
Name: fallow
Version: %{release_number}
Release: 1
Summary: Call functions on a cluster's idle cores
License: See %{home}/share/licenses
AutoReqProv: no
Requires: glibc >= 2.28
Recommends: libibverbs librdmacm munge

%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}
%global _binary_payload w6.gzdio
%global units fallow-manager.service fallow-executor.service

%description
Fallow lends the cores that Slurm leaves idle to functions, which clients call directly over shared
memory or RDMA. Nothing is started until it is enabled.

%install
cd "%{buildroot}"
mkdir -p opt etc/fallow usr/bin usr/lib/systemd/system usr/share/{man/man1,man/man5,modulefiles/fallow,bash-completion/completions}
cp -a "%{tree}" .%{home}
cp .%{home}/share/fallow/config/* etc/fallow
cp .%{home}/share/fallow/deploy/systemd/* usr/lib/systemd/system
for name in fallow fallow-bench fallow-executor fallow-hook fallow-manager fallow-mpicc fallow-mpicxx fallow-wasm; do
  ln -sr .%{home}/bin/$name usr/bin
done
for path in .%{home}/share/{man/man?,modulefiles/fallow,bash-completion/completions}/*; do
  ln -sr "$path" "usr${path#.%{home}}"
done

%post
systemctl daemon-reload >/dev/null 2>&1 || :

%preun
[ "$1" != 0 ] || systemctl disable --now %{units} >/dev/null 2>&1 || :

%files
%defattr(-,root,root)
%{home}
%dir /etc/fallow
%config(noreplace) /etc/fallow/*
/usr/bin/*
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/man/man?/*
/usr/share/modulefiles/fallow
