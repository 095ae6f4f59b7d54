<?xml version="1.0"?>
<!-- Stored in format 1 of the torchrbd element. Never edit: users have files like this. -->
<robot name="stored">
  <link name="base"/>
  <link name="upper">
    <inertial>
      <origin xyz='0.1 0 0.20' rpy="0.3 0 0.5"/>
      <mass value = "2.50"/> <!-- weighed: <mass value="2.4"/> -->
      <inertia ixx="0.03" ixy="0" ixz="0" iyy="0.04" iyz="0" izz="0.02"/>
    </inertial>
  </link>
  <link name="lower"/>
  <joint name="shoulder" type="continuous">
    <parent link="base"/>
    <child link="upper"/>
    <dynamics damping="0.10"/>
  </joint>
  <joint name="elbow &amp; co" type="continuous">
    <parent link="upper"/>
    <child link="lower"/>
  </joint>
  <gazebo note="a > b"><![CDATA[ <link name="upper"/> ]]></gazebo>
  <torchrbd version="1">
    <drive joint="shoulder" armature="0.25" offset="-0.5"/>
  </torchrbd>
</robot>
